"""Users' images, documents and recordings. Their decoders run only in a process apart."""
