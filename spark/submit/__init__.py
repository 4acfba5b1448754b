"""Apart, because Python puts the folder of a script on its path."""
