"""Reading a DBC file with cantools, after correcting the slips of files that people edit.

A fifth of the files in the opendbc collection have one. No correction moves a line.
"""

import re
from typing import Any

from simlog.logger.importers.can.frames import ID_MASK, MAX_STANDARD_ID
from simlog.logger.importers.protocol import DbcFile, silenced
from simlog.schemas.errors import SimlogError, require_extra

_EXTENDED_FLAG = 2**31
_ID = re.compile(r"\b((?:BO_|SG_|VAL_|SG_MUL_VAL_|SIG_VALTYPE_) +)(\d{4,10})(?= +\w)")
_NAME_WITH_DIGIT = re.compile(
    r"(^ *BO_ +\d+ +|^[ \t]+SG_ +|\b(?:SG_|VAL_) +\d+ +)(?=\d+[^\W\d])", re.M
)
_NO_SEMICOLON = re.compile(r'^(CM_|VAL_) ([^"\n]*"[^"\\\n]*")+[ \t]*$(?!\s*[-;\d])', re.M)
_COMMENT = re.compile(r'^CM_ [^"\n]*"[^"\\\n]*"[ \t]*;[ \t]*$', re.M)
_DEFINITION = re.compile(r"^[ \t]*(?:BO_[ \t]+(\d+)|SG_[ \t]+(\w+))", re.M)
_VALUE_TABLE = re.compile(r"^VAL_ +(\d+) +(\w+) .*;[ \t]*$", re.M)
# cantools makes a string with a character for each bit of a message.
_HUGE_SIZE = re.compile(r"^[ \t]*(BO_ [^:\n]*:\s*\d{6}|SG_ [^:\n]*:\s*(\d+\|)?\d{6})", re.M)
_REMEDY = "Correct it, or export it as DBC again from the tool that made it."


def parse_dbc(file: DbcFile) -> Any:
    """cantools' database of the file's messages."""
    require_extra("cantools", "formats")
    import cantools

    if not file.text.strip():
        raise SimlogError(f"{file.name}: this DBC file is empty.", _REMEDY)
    if huge := _HUGE_SIZE.search(file.text):
        raise SimlogError(f"{file.name}: a size is far too large: {huge[1]:.80}", _REMEDY)
    try:
        with silenced("cantools"):
            # Makers' files often have signals that overlap, which a strict reading refuses.
            database = cantools.database.load_string(_corrected(file.text), "dbc", strict=False)
    except Exception as error:
        cause = " ".join(str(error).removeprefix("DBC: ").split())[:200]
        raise SimlogError(f"{file.name}: not a valid DBC file: {cause}", _REMEDY) from None
    if not getattr(database, "messages", None):
        raise SimlogError(f"{file.name}: this DBC file defines no message.", _REMEDY)
    return database


def _corrected(text: str) -> str:
    text = _NO_SEMICOLON.sub(r"\g<0>;", text)
    text = _COMMENT.sub("", text)  # simlog reads none, and one may lack its signal's name.
    text = _NAME_WITH_DIGIT.sub(r"\1_", text)
    text = _ID.sub(lambda found: f"{found[1]}{_flagged(int(found[2]))}", text)
    signals, message = set(), ""
    for identifier, signal in _DEFINITION.findall(text):
        message = identifier or message
        signals.add((message, signal))
    # A value table may outlive its signal.
    return _VALUE_TABLE.sub(lambda found: found[0] if found.groups() in signals else "", text)


def _flagged(identifier: int) -> int:
    """An id that needs more than 11 bits is an extended one, whether or not it has that flag."""
    if MAX_STANDARD_ID < identifier < _EXTENDED_FLAG:
        return identifier & ID_MASK | _EXTENDED_FLAG
    return identifier
