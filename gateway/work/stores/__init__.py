"""Vector stores at work: `indexing` a file, `searching`, and the loop of the `file_search` tool."""
