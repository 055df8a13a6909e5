"""Downloads, for `pull` and `bundle`. No other code reaches the Hub."""
