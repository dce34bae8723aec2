"""A witness is one way in which a sound implementation could round, with its errors made four times as large."""
