"""Names to folders and files. It only reads, and never touches the network."""
