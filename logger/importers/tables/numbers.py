"""Numbers, flags and vectors from the text of cells. Any other cell becomes null."""

import polars as pl

TWO_VALUES = "two values"
_GROUP = r" '\u00a0\u202f\u2019"


def plain(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.Float64, strict=False)


def integers(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.Int64, strict=False)


def are_integers(cells: pl.Series) -> bool:
    """Whether each cell is text that spells a whole number."""
    if cells.dtype != pl.String or (len(cells) and "." in cells[0]):
        return False
    return not integers(cells).has_nulls()


def unsigned(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.UInt64, strict=False)


def with_decimal(cells: pl.Series, mark: str) -> pl.Series:
    """Numbers with this decimal mark, perhaps with grouped thousands or a typeset sign."""
    other = "," if mark == "." else "."

    def parse(texts: pl.Series) -> pl.Series:
        if mark == ".":
            return plain(texts)
        has_point = texts.str.contains(".", literal=True).fill_null(False)
        return plain(texts.str.replace(",", ".", literal=True)).set(has_point, None)

    values = parse(cells)
    if values.null_count() == cells.null_count():
        return values
    signed = (
        cells.str.normalize("NFKC")
        .str.replace("^[\u2212\u2013]", "-")
        .str.replace(r"^\((.*)\)$", "-$1")
        .str.replace(r"^(.*\d)-$", "-$1")
    )
    grouped = signed.str.contains(
        rf"^[-+]?[1-9]\d{{0,2}}([{other}{_GROUP}]\d{{3}})+([{mark}]\d*)?$"
    )
    return parse(signed.str.replace_all(f"[{other}{_GROUP}]", "").zip_with(grouped, signed))


def with_either_mark(cells: pl.Series) -> pl.Series:
    """For a column that has both `0.5` and `0,25`, and no cell like `1,234` that has two values."""
    values = with_decimal(cells, ".")
    if values.null_count() == cells.null_count():
        return values
    return values.zip_with(values.is_not_null(), with_decimal(cells, ","))


def format_examples(cells: pl.Series) -> dict[str, str]:
    """A cell that needs the decimal mark ".", one that needs ",", and under TWO_VALUES one whose
    value depends on the mark. Only those that occur are listed."""
    point, comma = with_decimal(cells, "."), with_decimal(cells, ",")
    found = {
        ".": point.is_not_null() & comma.is_null(),
        ",": comma.is_not_null() & point.is_null(),
        TWO_VALUES: point != comma,
    }
    return {key: cells.filter(rows)[0] for key, rows in found.items() if rows.any()}


def flags(cells: pl.Series) -> pl.Series:
    known = {"true": True, "false": False}
    return cells.str.to_lowercase().replace_strict(known, default=None, return_dtype=pl.Boolean)


def vectors(cells: pl.Series) -> pl.Series:
    """`[1, 2, 3]`, or `1:2:3:` as some loggers of Assetto Corsa write it."""
    number = r"\s*(?:[-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf|infinity)|null)\s*"
    listed = cells.str.extract(rf"(?i)^(\[{number}(?:,{number})*\]|(?:{number}:){{2,}})$")
    items = listed.str.extract_all(r"[^\[\]:,\s]+")
    return items.list.eval(pl.element().cast(pl.Float64, strict=False))
