"""A reference is traced once. Its tape is then replayed: in float64, and as each witness would compute it."""
