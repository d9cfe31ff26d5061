"""Finding the columns whose field a body lacks, and the fields that no column names."""

import json
import random

NAMES = ["id", "ID", "note", "Note", "address", "city", "other"]


def random_object(chance, names):
    fields = {name: 1 for name in names if chance.random() < 0.9}
    if chance.random() < 0.2:
        fields[chance.choice(NAMES)] = None
    if "address" in fields:
        fields["address"] = chance.choice([None, 1, [], *[random_object(chance, ["city"])] * 9])
    return dict(chance.sample(list(fields.items()), len(fields)))


def test_decoding_tells_as_much_as_reading_the_body_again(probe):
    table = probe.table("id int, note int, city int", city={"field": "/address/city"})
    call = f"probe_survey(NULL::{table.name}, {table.fields}, NULL, NULL, body, NULL, %s)"
    query = f"SELECT {call} FROM unnest(%s::bytea[]) WITH ORDINALITY b (body, n) ORDER BY n"
    chance = random.Random(1)
    objects = [random_object(chance, ["id", "note", "address"]) for _ in range(2000)]
    objects[:2] = {"id": 1, "note": None, "address": {"city": 1}}, {"ID": 1, "other": 1}
    bodies = [json.dumps(each).encode() for each in objects]

    surveys = probe.db.column(query, True, bodies)
    assert surveys[:2] == ["", "-2 -3 +other "]
    assert 500 < surveys.count("") < 1500
    assert probe.db.column(query, False, bodies) == surveys
