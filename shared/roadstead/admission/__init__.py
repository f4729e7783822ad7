"""The admission engine: who gets quota, on which flavors, at whose cost. No I/O, clock or randomness."""
