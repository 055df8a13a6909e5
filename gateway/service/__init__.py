"""Who may ask for how much: keys, rates, places in a queue, sizes and metering."""
