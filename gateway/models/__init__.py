"""Names to models: their cards, their leases, their loading, and the ledger of memory."""
