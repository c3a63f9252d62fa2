"""A file's encoding is found however little of it is beyond ASCII."""

import random
from pathlib import Path

import pytest

import mql

WESTERN = ["£1.20 each", "café", "à", "à la carte", "è", "José", "Öl", "piña", "m²", "Ben’s", "2×3", "5 € off", "Größe"]
OTHERS = [
    ("cp1251", "молоко"),
    ("cp1251", "Иванов Иван"),
    ("cp1251", "ТОВАР ЦЕНА ХЛЕБ СЫР МОЛОКО КОЛБАСА"),
    ("cp1253", "ΓΑΛΑ ΤΥΡΙ ΝΕΡΟ ΚΑΦΕΣ ΖΑΧΑΡΗ ΠΑΤΑΤΕΣ ΜΕΛΙ"),
    ("cp1253", "Αθήνα"),
    ("cp1253", "ψωμί λευκό"),
    ("cp932", "りんご"),
    ("cp932", "東京都 コーヒー"),
    ("gb18030", "北京市"),
    ("gb18030", "面包和咖啡 ¥ 𠮷"),
    ("utf-8", "à"),
    ("utf-8-sig", "£ or €"),
]


@pytest.mark.parametrize(("plain", "repeats"), [(2, 1), (0, 300), (30_000, 1)], ids=["short", "every row", "late"])
@pytest.mark.parametrize(("encoding", "value"), [*(("cp1252", value) for value in WESTERN), *OTHERS])
def test_one_value_shows_the_encoding(db, folder, encoding, value, plain, repeats):
    items = ["Brown bread"] * plain + [value] * repeats
    Path("f.csv").write_text("id,item\n" + "".join(f"{at},{item}\n" for at, item in enumerate(items)), encoding)
    assert db.execute("SELECT item FROM 'f.csv' ORDER BY id DESC LIMIT 1").fetchall() == [(value,)]


def test_noise_is_not_text(db, folder):
    Path("f.csv").write_bytes(random.Random(0).randbytes(5000))
    with pytest.raises(mql.Error, match="not a text file"):
        db.execute("FROM 'f.csv'")
