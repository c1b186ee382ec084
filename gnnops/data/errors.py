class DataError(ValueError):
    """Data that cannot be read or used. The message is one line: where, and why."""


def require_one_graph(where: object, count: int) -> None:
    if count != 1:
        raise DataError(f"{where}: node and link tasks take one graph, not {count}")
