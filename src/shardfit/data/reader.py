"""Streams CSV, TSV, libsvm and Parquet files as batches of raw columns. Content tells which."""

import codecs
import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from shardfit.data.columns import BadCell, ColumnType, convert
from shardfit.data.libsvm import FEATURES, LABEL, looks_like_libsvm, read_libsvm
from shardfit.errors import InputError, listing, suggestion
from shardfit.store import filesystem

_BLOCK_BYTES = 4 << 20  # also the limit on a row's length
_PARQUET_BATCH_CELLS = 1 << 21
_DELIMITERS = ",\t;|"


@dataclass(frozen=True)
class Batch:
    source: str
    first_row: int  # in its source, counted from 1 after the header
    cells: pa.RecordBatch
    is_text: bool  # so its types must be guessed
    lines: NDArray[np.int64] | None = None  # each row's line, in a format that is read by lines

    def __len__(self) -> int:
        return self.cells.num_rows

    def place(self, index: int, name: str) -> str:
        row = f"row {self.first_row + index}" if self.lines is None else f"line {self.lines[index]}"
        return f"{self.source}, {row}, column {name!r}"

    def typed(
        self, name: str, to: ColumnType, missing: Sequence[str] = (), advice: str = ""
    ) -> pa.Array:
        try:
            return convert(self.cells[name], to, missing)
        except BadCell as bad:
            raise InputError(
                f"{self.place(bad.index, name)}: {bad.value!r:.80} is not a {to}.{advice}"
            ) from None


def require_columns(source: str, present: Sequence[str], wanted: Sequence[str]) -> None:
    counts = Counter(present)
    if absent := [name for name in wanted if not counts[name]]:
        hint = suggestion(absent[0], counts.keys() - set(wanted))
        raise InputError(f"{source} has no column {listing(absent)}.{hint}")
    if repeated := [name for name in wanted if counts[name] > 1]:
        raise InputError(f"{source} has more than one column named {listing(repeated)}.")


class TableFile:
    """One file. `header` names the columns of a text file that has no header row.

    `as_libsvm` is for a file that can be nothing else, so that its faults are explained as such.
    """

    def __init__(
        self, url: str, header: Sequence[str] | None = None, as_libsvm: bool = False
    ) -> None:
        self.url = url
        self.is_libsvm = False
        self._index_names: set[str] = set()
        with self._open() as file:
            head = file.read(_BLOCK_BYTES)
            self._is_parquet = head.startswith(b"PAR1") and b"\0" in head  # text may start so too
            if self._is_parquet and as_libsvm:
                raise InputError(f"{url} is Parquet, but the model's features come from libsvm.")
            if self._is_parquet:
                schema = pq.read_schema(file)
                self.names: list[str] = schema.names
                self._index_names = _unnamed_pandas_index(schema)
                return
            text = head.decode("utf-8-sig", "replace")
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise self._not_text()
            self.is_libsvm = as_libsvm or (header is None and looks_like_libsvm(text))
            if self.is_libsvm:
                self.names = [LABEL, FEATURES] if text else []
            else:
                self._read_header(text, header)

    @property
    def data_names(self) -> list[str]:
        """Without the row index that pandas and R save as a column with no name."""
        return [name for name in self.names if name and name not in self._index_names]

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        if not self.names:  # an empty part, as Hadoop and Spark write
            return
        require_columns(self.url, self.names, names)
        first_row = 1
        with self._open() as file:
            for cells, lines in self._blocks(file, list(names)):
                if cells.num_rows:
                    yield Batch(self.url, first_row, cells, not self._is_parquet, lines)
                first_row += cells.num_rows

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            with filesystem(self.url).open(self.url, "rb") as file:
                is_gzip = file.read(2) == b"\x1f\x8b"
                file.seek(0)
                yield gzip.GzipFile(fileobj=file) if is_gzip else file
        except (pa.ArrowException, csv.Error, EOFError, zlib.error, OSError) as error:
            if _is_passing(error):
                raise
            reason = str(error).strip()
            if "invalid UTF8" in reason:
                reason += ". Save it as UTF-8."
            elif "straddling object" in reason:
                reason = f"a row is over {_BLOCK_BYTES >> 20} MB long. Is a quote left open?"
            raise InputError(f"{self.url} cannot be read: {reason:.300}") from None

    def _not_text(self) -> InputError:
        return InputError(f"{self.url} is neither Parquet nor text in UTF-8. Save it as one.")

    def _read_header(self, text: str, header: Sequence[str] | None) -> None:
        first_line = text.lstrip("\r\n").partition("\n")[0].partition("\r")[0]
        if {"\0", "\ufffd"} & set(first_line):
            raise self._not_text()
        unquoted = "".join(first_line.split('"')[::2])
        self._delimiter = max(_DELIMITERS, key=unquoted.count)
        records = csv.reader(io.StringIO(text, newline=""), delimiter=self._delimiter)
        filled = ((count, cells) for count, cells in enumerate(records, 1) if cells)
        n_records, first = next(filled, (0, []))
        if header is None or not first:
            self.names, self._header_records = [name.strip() for name in first], n_records
            self._has_rows = next(records, None) is not None
        elif len(header) == len(first):
            self.names, self._header_records, self._has_rows = list(header), 0, True
        else:
            raise InputError(
                f"{self.url} has {len(first)} columns, but data.columns names {len(header)}."
            )

    def _blocks(self, file: IO[bytes], names: list[str]) -> Iterator[tuple[pa.RecordBatch, Any]]:
        if self.is_libsvm:
            return ((cells.select(names), lines) for cells, lines in read_libsvm(file, self.url))
        read = self._parquet_batches if self._is_parquet else self._text_batches
        return ((cells, None) for cells in read(file, names))

    def _parquet_batches(self, file: IO[bytes], names: list[str]) -> Iterator[pa.RecordBatch]:
        rows = max(_PARQUET_BATCH_CELLS // len(names), 256)
        yield from pq.ParquetFile(file, pre_buffer=False).iter_batches(rows, columns=names)

    def _text_batches(self, file: IO[bytes], names: list[str]) -> Iterator[pa.RecordBatch]:
        if not self._has_rows:
            return
        # The last column is always read, as it is the one that an open quote hides rows in.
        last_name = self.names[-1]
        wanted = list(dict.fromkeys([*names, last_name]))
        types = dict.fromkeys(wanted, pa.binary()) | dict.fromkeys(names, pa.string())
        reader = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                column_names=self.names,
                skip_rows_after_names=self._header_records,
                block_size=_BLOCK_BYTES,
                use_threads=False,  # or errors lose their row number
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(self.names) > 1,  # with one column, it is a missing value
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=types),
        )
        n_rows, last_cell = 0, b""
        with reader:
            for cells in filter(len, reader):
                n_rows += len(cells)
                last_cell = cells[last_name][-1].as_buffer().to_pybytes()
                yield pa.record_batch([pc.utf8_trim_whitespace(cells[n]) for n in names], names)
        if (b"\n" in last_cell or b"\r" in last_cell) and not _ends_with_quote(file):
            raise InputError(f"{self.url}, row {n_rows}: a quote is opened and never closed.")


def read_batches(files: Sequence[TableFile], names: Sequence[str]) -> Iterator[Batch]:
    for file in files:
        yield from file.batches(names)


def _ends_with_quote(file: IO[bytes]) -> bool:
    file.seek(0)
    end = b""
    while block := file.read(_BLOCK_BYTES):
        end = block.rstrip()[-1:] or end
    return end == b'"'


def _unnamed_pandas_index(schema: pa.Schema) -> set[str]:
    return {name for name in schema.names if name.startswith("__index_level_")}


def _is_passing(error: Exception) -> bool:
    """Tells trouble with the storage from a damaged file, which Arrow also calls an OSError."""
    if isinstance(error, PermissionError | FileNotFoundError):
        return False
    is_network = isinstance(error, ConnectionError | TimeoutError)
    return is_network or isinstance(error, MemoryError) or getattr(error, "errno", None) is not None
