"""A long-running query, for tests of the query timeout and of cancellation."""


def slow_view(db):
    """Create a view that does not return in time, and return the source settings for it."""
    if db.product == "sqlite":
        db.execute(
            "CREATE VIEW slow AS WITH RECURSIVE c(id) AS (SELECT 1 UNION ALL SELECT id + 1"
            " FROM c) SELECT id, 1 AS v FROM c"
        )
    else:
        sleep = "pg_sleep(90)::text = ''" if db.product == "postgresql" else "SLEEP(90) = 0"
        db.execute(
            "CREATE TABLE single_row (id INT)",
            "INSERT INTO single_row VALUES (1)",
            f"CREATE VIEW slow AS SELECT id, 1 AS v FROM single_row WHERE {sleep}",
        )
    return {**db.settings, "table": "slow", "key": "id"}
