"""Find the smallest input on which a kernel differs from its torch reference."""
