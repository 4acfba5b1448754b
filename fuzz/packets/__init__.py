"""Valid and damaged packets of any protocol, made from its model alone."""
