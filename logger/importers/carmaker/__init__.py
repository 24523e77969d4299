"""CarMaker's files: the info-file syntax, ERG results and the meaning of their quantities."""
