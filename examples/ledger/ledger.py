"""Books each order once, over one connection that lives as long as the process."""

import json
import os
from typing import Any

import psycopg

# Locks the account, unless an attempt that began later has been here already.
CLAIM = """
    insert into accounts (name, fence) values (%(key)s, %(fence)s)
    on conflict (name) do update set fence = excluded.fence where accounts.fence <= excluded.fence
"""
# Changes nothing if an earlier attempt booked the order, and died before it could answer.
BOOK = """
    with entry as (
        insert into entries (id, account, cents, balance, fence)
        select %(id)s, name, %(cents)s, balance + %(cents)s, fence from accounts where name = %(key)s
        on conflict (id) do nothing
        returning balance
    )
    update accounts set balance = entry.balance from entry where name = %(key)s
"""


def book(database: psycopg.Connection[Any], task: dict[str, Any]) -> dict[str, object]:
    """Returns the answer's fields."""
    order = {**task, "cents": task["body"].get("cents")}
    if type(order["cents"]) is not int:
        return {"error": "`cents` is not a whole number", "retry": False}
    try:
        with database.transaction():
            if database.execute(CLAIM, order).rowcount == 0:
                return {"error": "a later attempt has this account"}
            database.execute(BOOK, order)
    except psycopg.DataError as error:
        return {"error": str(error), "retry": False}
    return {}


def main() -> None:
    # Any other error ends the process. While the next cannot connect, the orders wait.
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as database:
        with open(3, encoding="utf-8") as tasks, open(4, "w", buffering=1) as answers:
            for line in tasks:
                task = json.loads(line)
                print(json.dumps({"task": task["task"], **book(database, task)}), file=answers)


if __name__ == "__main__":
    main()
