"""BERT-shaped encoders in the C core, for embeddings and reranking."""
