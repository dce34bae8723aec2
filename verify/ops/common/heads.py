"""What attention and paged_attention share."""

LARGEST_HEAD = 256


def require_head_sizes(op: str, query: int, key: int, value: int) -> None:
    if query != key:
        raise RuntimeError(f"{op}(): expected queries and keys of one head size, but got {query} and {key}")
    if max(query, value) > LARGEST_HEAD:
        raise NotImplementedError(f"{op}(): a head has at most {LARGEST_HEAD} features, not {max(query, value)}")


def require_groups(op: str, heads: int, kv_heads: int) -> None:
    if heads != kv_heads and (kv_heads == 0 or heads % kv_heads):
        raise RuntimeError(f"{op}(): the {kv_heads} heads of keys and values must divide the {heads} heads of queries")


def scale_of(scale: float | None, depth: int) -> float:
    return max(depth, 1) ** -0.5 if scale is None else scale
