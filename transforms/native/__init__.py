"""Headers and bindings that all compiled modules share."""
