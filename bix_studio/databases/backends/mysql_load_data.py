"""Loads rows from memory with LOAD DATA LOCAL, which the server parses faster than INSERT.

PyMySQL's `local_infile` option would let the server read any file on this host, so it stays off.
This module answers the server's request for a file itself, always with the given rows.
"""

from collections.abc import Mapping, Sequence

import pymysql
import sqlalchemy as sa
from pymysql.constants import COMMAND
from pymysql.protocol import OKPacketWrapper

from bix_studio.databases.expressions import execute_statements, get_driver_connection
from bix_studio.transform.arrow_strings import get_value_bytes
from bix_studio.transform.batch import StringArray

PACKET_BYTES = 2**18
_DISABLED_ERROR_CODES = (1148, 3948, 4166)  # The server has local_infile off.
_IS_DISABLED_KEY = "is_load_data_disabled"
# A line is a list of SQL literals, so that INSERT can use the same text.
_LINE_FORMAT = (
    r"""CHARACTER SET utf8mb4 FIELDS TERMINATED BY ',' ENCLOSED BY '"' ESCAPED BY '\\'"""
    r" LINES TERMINATED BY '\n'"
)


def try_load_data(
    connection: sa.Connection,
    table_sql: str,
    column_names: Sequence[str],
    constants: Mapping[str, str],
    lines: StringArray,
) -> bool:
    """Load `lines`, or return False with the table unchanged if the caller must use INSERT.

    `column_names` are those of a line's fields, and `constants` has a literal for each other
    column. All names are quoted. LOCAL turns invalid values and duplicate keys into warnings, so
    any warning undoes the load.
    """
    if connection.info.get(_IS_DISABLED_KEY):
        return False
    target = f"{table_sql} {_LINE_FORMAT} ({', '.join(column_names)})"
    statement = f"LOAD DATA LOCAL INFILE 'rows' INTO TABLE {target}"
    if constants:
        statement += " SET " + ", ".join(map(" = ".join, constants.items()))
    execute_statements(connection, "SAVEPOINT before_load_data")
    try:
        result = _send_rows(connection, statement, get_value_bytes(lines))
    except pymysql.Error as error:
        if error.args[0] not in _DISABLED_ERROR_CODES:
            raise
        connection.info[_IS_DISABLED_KEY] = True
        return False
    if result.warning_count or result.affected_rows != len(lines):
        execute_statements(connection, "ROLLBACK TO SAVEPOINT before_load_data")
        return False
    return True


def _send_rows(connection: sa.Connection, statement: str, rows: memoryview) -> OKPacketWrapper:
    driver_connection = get_driver_connection(connection)
    driver_connection._execute_command(COMMAND.COM_QUERY, statement)
    packet = driver_connection._read_packet()
    if packet.is_load_local_packet():
        for start in range(0, len(rows), PACKET_BYTES):
            driver_connection.write_packet(bytes(rows[start : start + PACKET_BYTES]))
        driver_connection.write_packet(b"")
        packet = driver_connection._read_packet()
    return OKPacketWrapper(packet)
