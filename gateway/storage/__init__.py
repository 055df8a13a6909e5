"""What is kept for a key, behind one interface: in this process, or in Redis."""
