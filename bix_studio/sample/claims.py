"""Generates a SQLite database of fictional insurance claims that use every property mode."""

import json
import random
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

CLAIM_CLASS = "Acme-Claims-Work-Claim"
FIRST_CASE_NUMBER = 1001
FIRST_CREATE_TIME = datetime(2025, 1, 6, 8)
CREATION_PERIOD = timedelta(days=540)

_FIRST_NAMES = [
    "Amara",
    "Bruno",
    "Chen",
    "Dana",
    "Elif",
    "Farid",
    "Greta",
    "Hiro",
    "Inês",
    "Jonas",
    "Kavya",
    "Liam",
    "Mateo",
    "Noor",
    "Olga",
    "Zoë",
]
_LAST_NAMES = [
    "Okafor",
    "Tanaka",
    "Müller",
    "Silva",
    "Novák",
    "Haddad",
    "O'Brien",
    "Larsen",
    "Rossi",
    "Kowalski",
    "Nguyen",
    "García",
]
_CITIES = [
    ("Boston", "02134", "US"),
    ("Denver", "80203", "US"),
    ("Leeds", "LS1 4AP", "GB"),
    ("Dresden", "01067", "DE"),
    ("Zürich", "8001", "CH"),
    ("São Paulo", "01310-100", "BR"),
]
_ITEMS_BY_LOSS = {
    "Water damage in kitchen": ["Plumber call-out", "Floor drying", "Cabinet, oak", "Dishwasher"],
    "Storm damage to roof": ["Roof tiles", "Scaffolding", 'Gutter, 6" zinc', "Labour"],
    "Break-in while away": ["Door lock", "Laptop", "Window pane", "Bicycle"],
    "Fire in garage": ["Smoke cleaning", "Garage door", "Rewiring", "Power tools"],
}
_STATUSES = [
    "New",
    "Open",
    "Open",
    "Pending-Approval",
    "Resolved-Completed",
    "Resolved-Completed",
    "Resolved-Rejected",
]


def write_claims(file: Path, case_count: int) -> None:
    """Create the `pc_work` table in `file`. The same `case_count` always gives the same claims."""
    rng = random.Random(1)
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute(
            "CREATE TABLE pc_work (pzInsKey VARCHAR(255) NOT NULL PRIMARY KEY,"
            " pxObjClass VARCHAR(96),"
            " pyID VARCHAR(32), pyStatusWork VARCHAR(32), pxCreateDateTime TIMESTAMP,"
            " pxUpdateDateTime TIMESTAMP, pxCommitDateTime TIMESTAMP, pzPVStream TEXT)"
        )
        interval = CREATION_PERIOD / max(case_count, 1)
        rows = (
            _generate_row(rng, FIRST_CASE_NUMBER + index, FIRST_CREATE_TIME + interval * index)
            for index in range(case_count)
        )
        connection.executemany("INSERT INTO pc_work VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        connection.execute("CREATE INDEX pc_work_commit ON pc_work (pxCommitDateTime)")


def _generate_row(rng: random.Random, case_number: int, base_time: datetime) -> tuple[str, ...]:
    create_time = base_time.replace(microsecond=rng.randrange(1000) * 1000)
    create_time += timedelta(seconds=rng.randrange(60))
    update_time = create_time + timedelta(minutes=rng.randrange(5, 20_000))
    exposed_properties = {
        "pzInsKey": f"ACME-CLAIMS-WORK S-{case_number}",
        "pxObjClass": CLAIM_CLASS,
        "pyID": f"S-{case_number}",
        "pyStatusWork": rng.choice(_STATUSES),
    }
    document = {
        **exposed_properties,
        "pxCreateDateTime": _format_pega_timestamp(create_time),
        "pxUpdateDateTime": _format_pega_timestamp(update_time),
        **_generate_claim(rng, create_time),
    }
    create_text = create_time.isoformat(" ", "milliseconds")
    update_text = update_time.isoformat(" ", "milliseconds")
    document_text = json.dumps(document, ensure_ascii=False)
    return (*exposed_properties.values(), create_text, update_text, update_text, document_text)


def _format_pega_timestamp(timestamp: datetime) -> str:
    return f"{timestamp:%Y%m%dT%H%M%S}.{timestamp.microsecond // 1000:03} GMT"


def _generate_claim(rng: random.Random, create_time: datetime) -> dict[str, object]:
    label, item_names = rng.choice(list(_ITEMS_BY_LOSS.items()))
    items = [_generate_item(rng, name) for name in rng.sample(item_names, rng.randint(0, 4))]
    total_amount = sum(
        Decimal(str(item["UnitPrice"])) * int(str(item["Quantity"])) for item in items
    )
    first_name = rng.choice(_FIRST_NAMES)
    last_name = rng.choice(_LAST_NAMES)
    address = _generate_address(rng)
    names_by_role = {"Customer": f"{first_name} {last_name}"}
    for role in rng.sample(["Adjuster", "Broker", "Witness"], rng.randint(0, 2)):
        names_by_role[role] = f"{rng.choice(_FIRST_NAMES)} {rng.choice(_LAST_NAMES)}"
    claim: dict[str, object] = {
        "pyLabel": label,
        "pyDescription": rng.choice(
            ["", "Reported by phone.", "Photos attached.\nAdjuster visit booked."]
        ),
        "TotalAmount": str(total_amount),
        "Priority": str(rng.choice([10, 10, 30, 50, 80])),
        "IsFraud": "true" if rng.random() < 0.03 else "false",
        "LossDate": f"{create_time - timedelta(days=rng.randint(0, 20)):%Y%m%d}",
        "LossTime": f"{rng.randrange(24):02}{rng.randrange(0, 60, 5):02}00",
        "Customer": {
            "pxObjClass": "Data-Party-Person",
            "FirstName": first_name,
            "LastName": last_name,
            "Address": address,
        },
        "LineItems": items,
        "pyWorkParty": {
            role: {"pxObjClass": "Data-Party", "pxSubscript": role, "pyFullName": name}
            for role, name in names_by_role.items()
        },
        "Tags": rng.sample(["urgent", "photos", "repeat customer", "callback"], rng.randint(0, 2)),
        "Scores": {
            score_name: str(rng.randrange(1000))
            for score_name in rng.sample(["Risk", "Fraud", "Complexity"], rng.randint(0, 3))
        },
    }
    if not items:
        del claim["TotalAmount"]
    return claim


def _generate_address(rng: random.Random) -> dict[str, str]:
    city, postal_code, country = rng.choice(_CITIES)
    street = f"{rng.randint(1, 180)} {rng.choice(['Mill Lane', 'Park Road', 'Harbour Street'])}"
    return {
        "pxObjClass": "Data-Address",
        "Street": street,
        "City": city,
        "PostalCode": postal_code,
        "Country": country,
    }


def _generate_item(rng: random.Random, description: str) -> dict[str, object]:
    price = Decimal(rng.randrange(1500, 90_000)).scaleb(-2)
    taxes = rng.sample([("VAT", "0.2"), ("Levy", "0.015")], rng.randint(0, 2))
    return {
        "pxObjClass": "Acme-Data-Item",
        "SKU": f"K{rng.randrange(2000):05}",
        "Description": description,
        "Quantity": str(rng.randint(1, 4)),
        "UnitPrice": str(price),
        "Taxes": [
            {"pxObjClass": "Acme-Data-Tax", "Code": code, "Amount": f"{price * Decimal(rate):.2f}"}
            for code, rate in taxes
        ],
    }
