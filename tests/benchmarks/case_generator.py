"""Generates Pega-style claims in several shapes, and writes them to a SQLite work table."""

import json
import random
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

WORDS = [
    "policy",
    "claim",
    "water",
    "damage",
    "kitchen",
    "roof",
    "invoice",
    "review",
    "approved",
    "pending",
    "customer",
    "called",
    "about",
    "the",
    "repair",
    "estimate",
    "adjuster",
    "visit",
    "photo",
    "urgent",
    "Zürich",
    "São",
    "café",
    "naïve",
    "東京",
]
CLAIM_CLASS = "Acme-Claims-Work-Claim"
VARIANT_COUNT = 1000  # Of each fragment. A case combines one of each, which makes generation fast.
SHAPES = {
    "pega": "Every value as text, as Pega writes it",
    "numbers": "JSON numbers and booleans",
    "escapes": "`\\u` escapes",
    "iso": "ISO dates",
    "missing": "A third of the properties missing",
    "deep": "Lists five deep",
    "wide": "1,000 columns",
    # A control: the decoder is never profiled or tuned on this shape.
    "shuffled": "Indented, with members in random order",
}
WIDE_NAMES = [f"Extra{number:03}" for number in range(976)]  # The rule has 24 more.
_NUMBERS = re.compile(
    r'"(Priority|IsFraud|Quantity|UnitPrice|\w*Amount|Risk|Credit|Fraud)":"(.*?)"'
)
random_generator = random.Random(1)


def generate_text(count: int) -> str:
    return " ".join(random_generator.choices(WORDS, k=count))


def generate_amount(max_value: int) -> str:
    return f"{random_generator.randrange(max_value)}.{random_generator.randrange(100):02d}"


def generate_address() -> dict[str, str]:
    return {
        "pxObjClass": "Data-Address",
        "Street": f"{random_generator.randint(1, 999)} {generate_text(2)}",
        "City": generate_text(1),
        "PostalCode": f"{random_generator.randrange(100_000):05d}",
        "Country": random_generator.choice(["US", "DE", "BR", "JP"]),
    }


def generate_line_item() -> dict[str, object]:
    return {
        "pxObjClass": "Data-Item",
        "SKU": f"K{random_generator.randrange(100_000)}",
        "Description": generate_text(4),
        "Quantity": str(random_generator.randint(1, 9)),
        "UnitPrice": generate_amount(1000),
        "Note": generate_text(6),
        "Taxes": [
            {
                "pxObjClass": "Data-Tax",
                "Code": random_generator.choice(["VAT", "GST"]),
                "Amount": generate_amount(100),
            }
            for _ in range(random_generator.randint(0, 2))
        ],
    }


def generate_fragments(kilobytes: int) -> list[dict[str, object]]:
    roles = random_generator.sample(
        ["Customer", "Owner", "Broker", "Witness"], random_generator.randint(1, 3)
    )
    history_length = random_generator.randint(3, 12) + max(kilobytes - 5, 0) * 9 // 2
    return [
        {
            "pyLabel": generate_text(5),
            "pyDescription": generate_text(20)
            + random_generator.choice([""] * 6 + [', "quoted"\nsecond line']),
            "Priority": str(random_generator.randint(1, 100)),
            "IsFraud": random_generator.choice(["true", "false"]),
            **{f"Attr{n:02d}": generate_text(2) for n in range(40)},
        },
        {
            "Customer": {
                "FirstName": generate_text(1),
                "LastName": generate_text(1),
                "Address": generate_address(),
            }
        },
        {"LineItems": [generate_line_item() for _ in range(random_generator.randint(0, 10))]},
        {
            "pyWorkParty": {
                role: {
                    "pxSubscript": role,
                    "pyFullName": generate_text(2),
                    "Address": generate_address(),
                }
                for role in roles
            },
            "Tags": random_generator.choices(WORDS, k=random_generator.randint(0, 4)),
            "Scores": {
                score_name: str(random_generator.randrange(1000))
                for score_name in random_generator.sample(
                    ["Risk", "Credit", "Fraud"], random_generator.randint(0, 3)
                )
            },
        },
        {
            "pxFlowHistory": [
                {
                    "pxObjClass": "Embed-History",
                    "pyStep": generate_text(8),
                    "pyMemo": generate_text(16),
                }
                for _ in range(history_length)
            ]
        },
    ]


def generate_nested_rows(depth: int) -> list[dict[str, object]]:
    return [
        {
            "Name": generate_text(1),
            **({"Parts": generate_nested_rows(depth - 1)} if depth > 1 else {}),
        }
        for _ in range(random_generator.randint(1, 2))
    ]


def drop_random_members(value: object) -> object:
    if isinstance(value, dict):
        return {
            name: drop_random_members(member)
            for name, member in value.items()
            if random_generator.randrange(3)
        }
    return list(map(drop_random_members, value)) if isinstance(value, list) else value


def shuffle_members(value: object) -> object:
    if isinstance(value, dict):
        names = random_generator.sample(list(value), len(value))
        return {name: shuffle_members(value[name]) for name in names}
    return list(map(shuffle_members, value)) if isinstance(value, list) else value


def format_members(page: dict[str, object], shape: str) -> str:
    if shape == "shuffled":
        return json.dumps(shuffle_members(page), ensure_ascii=False, indent=1)[1:-1]
    text = json.dumps(page, ensure_ascii=shape == "escapes", separators=(",", ":"))[1:-1]
    return _NUMBERS.sub(r'"\1":\2', text) if shape == "numbers" else text


def generate_variant(kilobytes: int, shape: str) -> list[str]:
    pages = generate_fragments(kilobytes)
    if shape == "missing":
        pages = list(map(drop_random_members, pages))
    elif shape == "deep":
        pages.append({"Parts": generate_nested_rows(5)})
    elif shape == "wide":
        pages.append({name: generate_text(1) for name in WIDE_NAMES})
    return [format_members(page, shape) for page in pages]


def iter_rows(
    case_count: int, kilobytes: int = 5, shape: str = "pega"
) -> Iterator[tuple[str, ...]]:
    random_generator.seed(1)
    pools = list(
        zip(*(generate_variant(kilobytes, shape) for _ in range(VARIANT_COUNT)), strict=True)
    )
    for number in range(1, case_count + 1):
        created = datetime(2025, 1, 1) + timedelta(milliseconds=number * 9_973)
        column_timestamp = created.isoformat(" ", "microseconds")
        iso = created.isoformat("T", "milliseconds")
        key = f"ACME-CLAIMS-WORK S-{number}"
        case_id = f"S-{number}"
        status = random_generator.choice(["New", "Open", "Resolved-Completed"])
        timestamp = f"{iso}Z" if shape == "iso" else iso.replace("-", "").replace(":", "") + " GMT"
        unique_members = {
            "pxObjClass": CLAIM_CLASS,
            "pzInsKey": key,
            "pyID": case_id,
            "pyStatusWork": status,
            "pxCreateDateTime": timestamp,
            "LossDate": timestamp.partition("T")[0],
            "TotalAmount": generate_amount(100_000),
        }
        fragments = [format_members(unique_members, shape), *map(random_generator.choice, pools)]
        if shape == "shuffled":
            random_generator.shuffle(fragments)
        document = ",".join(filter(None, fragments))
        yield key, CLAIM_CLASS, case_id, status, *[column_timestamp] * 3, f"{{{document}}}"


def write_work_table(path: Path, case_count: int, kilobytes: int, shape: str) -> None:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE pc_work (pzInsKey VARCHAR(255) PRIMARY KEY, pxObjClass VARCHAR(96),"
            " pyID VARCHAR(32), pyStatusWork VARCHAR(32), pxCreateDateTime TIMESTAMP,"
            " pxUpdateDateTime TIMESTAMP, pxCommitDateTime TIMESTAMP, pzPVStream TEXT)"
        )
        database.executemany(
            "INSERT INTO pc_work VALUES (?,?,?,?,?,?,?,?)", iter_rows(case_count, kilobytes, shape)
        )
        database.execute("CREATE INDEX pc_work_commit ON pc_work (pxCommitDateTime)")
