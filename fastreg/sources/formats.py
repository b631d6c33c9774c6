"""What a file's name and first bytes say that it holds."""

import os
import re
from typing import Literal, NamedTuple

Format = Literal["parquet", "arrow", "csv"]

FORMATS: dict[str, Format] = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
}
CODECS = {
    **dict.fromkeys((".gz", ".gzip"), "gzip"),
    **dict.fromkeys((".zst", ".zstd"), "zstd"),
    ".bz2": "bz2",
    ".lz4": "lz4",
}
HEAD_BYTES = 64
_DATA_SUFFIXES = tuple(FORMATS)

# No pattern for first bytes may match the header of a CSV file.
_STARTS: dict[Format, re.Pattern[bytes]] = {
    "parquet": re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]"),
    "arrow": re.compile(rb"ARROW1\0|\xff{4}"),
}
SAVED = re.compile(rb'\s*\{\s*"format"\s*:\s*"fastreg"')
_COMPRESSED = re.compile(rb"\x1f\x8b|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|BZh[1-9]1AY&SY")

_OTHER_SUFFIXES = re.compile(
    r"\.(md|rst|pdf|html?|docx?|pptx?|rtf|tex|bib|png|jpe?g|gif|svg|webp"
    r"|pyc?|ipynb|r|rmd|qmd|rproj|jl|do|sas|sql|sh|bat|ya?ml|toml|ini|cfg|conf"
    r"|log|lock|crc|md5|sha(1|256|512)|sig)"
)
_OTHER_NAMES = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|authors|citation|requirements|makefile|dockerfile"
    r"|manifest|success|(md5|sha\d+)sums)(\.txt|\.cff)?|thumbs\.db|~\$.*"
    r"|(.*[-_.])?(meta|metadata|schema|manifest|config|datapackage|info)\.json"
)


class _Foreign(NamedTuple):
    what: str
    suffixes: str
    reader: str | None
    """None for an archive."""
    start: bytes = rb"(?!)"


_FOREIGN = (
    _Foreign("a Stata file", ".dta", "pandas.read_stata",
             rb"<stata_dta>|[n-s][\x01\x02]\x01\0"),
    _Foreign("a spreadsheet", ".xlsx .xlsm .xlsb .xls .ods", "pandas.read_excel",
             rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_Types|xl/|_rels/|docProps/|mimetype)"),
    _Foreign("a SAS file", ".sas7bdat .xpt", "pandas.read_sas", rb"\0{12}\xc2\xea|HEADER RECORD\*"),
    _Foreign("an SPSS file", ".sav .zsav .por", "pandas.read_spss", rb"\$FL[23]@\(#\)"),
    _Foreign("an R file", ".rds .rda .rdata", "pyreadr.read_r", rb"(RDX[23]\n)?X\n\0"),
    _Foreign("JSON", ".json .jsonl .ndjson", "pandas.read_json"),
    _Foreign("XML", ".xml", "pandas.read_xml", rb"<\?xml "),
    _Foreign("an ORC file", ".orc", "pyarrow.orc.read_table"),
    _Foreign("an Avro file", ".avro", "polars.read_avro", rb"Obj\x01"),
    _Foreign("a MATLAB file", ".mat", "scipy.io.loadmat", rb"MATLAB \d\.\d MAT-file"),
    _Foreign("an HDF5 file", ".h5 .hdf .hdf5", "pandas.read_hdf", rb"\x89HDF\r\n"),
    _Foreign("a NumPy file", ".npy .npz", "numpy.load", rb"\x93NUMPY"),
    _Foreign("a pickle", ".pkl .pickle", "pandas.read_pickle", rb"\x80[\x02-\x05]"),
    _Foreign("a SQLite database", ".sqlite .sqlite3", "pandas.read_sql", rb"SQLite format 3\0"),
    _Foreign("a DuckDB database", ".duckdb", "duckdb.connect", rb".{8}DUCK.\0"),
    _Foreign("an archive", ".zip .xz .7z .tar .tgz .rar .snappy .deflate .br", None,
             rb"PK\x03\x04|\xfd7zXZ\0|7z\xbc\xaf"),
)  # fmt: skip


def suffix_of(path: str) -> str:
    """In lower case, and without any that says how the file is compressed."""
    if (suffix := _ending(path)) in CODECS:
        return _ending(path[: -len(suffix)])
    return suffix


def codec_of(path: str) -> str | None:
    return CODECS.get(_ending(path))


def _ending(path: str) -> str:
    """As `os.path.splitext` finds it, but for less than listing the file costs."""
    stem, dot, suffix = path.replace(os.sep, "/").rpartition("/")[2].lstrip(".").rpartition(".")
    return (dot + suffix).lower() if stem else ""


def binary_format(head: bytes) -> Format | None:
    return next((kind for kind, start in _STARTS.items() if start.match(head)), None)


def is_not_data(path: str, head: bytes = b"") -> bool:
    """Whether it is a document, a picture, code, a description of the data or a saved model."""
    name = os.path.basename(path).lower()
    if name.endswith(_DATA_SUFFIXES):
        return name.startswith("~$")  # Excel's lock on a file that it has open.
    by_name = _OTHER_SUFFIXES.fullmatch(suffix_of(name)) or _OTHER_NAMES.fullmatch(name)
    return bool(by_name or SAVED.match(head))


def obstacle(path: str, head: bytes) -> str | None:
    """Why a file cannot be read, and the way out, if it is of a kind that is known."""
    suffix = suffix_of(path)
    if SAVED.match(head):
        return "fastreg saved it, and it holds no rows. Open it with fastreg.load."
    named = (kind for kind in _FOREIGN if suffix in kind.suffixes.split())
    begun = (kind for kind in _FOREIGN if re.match(kind.start, head, re.DOTALL))
    if kind := next(named, None) or next(begun, None):
        if kind.reader is None:
            return f"it is {kind.what}. Unpack it first."
        return (
            f"it is {kind.what}. Open it with {kind.reader} and pass the table, "
            "or save it as CSV or Parquet."
        )
    if _COMPRESSED.match(head) and not (codec_of(path) and FORMATS.get(suffix, "csv") == "csv"):
        return "it is compressed. Unpack it first or, if it is CSV, end its name as in .csv.gz."
    return None
