"""What every stage shares: options, errors, safe writes, tensor records and random draws."""
