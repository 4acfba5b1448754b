"""Access control: a token names an identity, and a file lists what each identity may do."""
