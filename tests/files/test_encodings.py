"""A mark or ENCODING declares a file's encoding. Any guess but UTF-8 is shown, since it may be wrong."""

import random
from pathlib import Path

import pytest

import mql

WESTERN = ["£1.20 each", "café", "à", "à la carte", "è", "José", "Öl", "piña", "m²", "Ben’s", "2×3", "5 € off", "Größe"]
OTHERS = [
    ("cp1251", "молоко"),
    ("cp1251", "Иванов Иван"),
    ("cp1253", "Αθήνα"),
    ("cp932", "東京都 コーヒー"),
    ("euc_kr", "우유와 빵 김치찌개 재료"),
    ("gb18030", "北京市"),
    ("utf-8", "à"),
    ("utf-8-sig", "£ or €"),
]


def save(items, encoding):
    Path("f.csv").write_text("id,item\n" + "".join(f"{at},{item}\n" for at, item in enumerate(items)), encoding)


@pytest.mark.parametrize(("plain", "repeats"), [(2, 1), (0, 300), (30_000, 1)], ids=["short", "every row", "late"])
@pytest.mark.parametrize(("encoding", "value"), [*(("cp1252", value) for value in WESTERN), *OTHERS])
def test_one_value_shows_the_encoding(db, folder, encoding, value, plain, repeats):
    save(["Brown bread"] * plain + [value] * repeats, encoding)
    result = db.execute("SELECT item FROM 'f.csv' ORDER BY id DESC LIMIT 1")
    assert result.fetchall() == [(value,)]
    assert ("ENCODING" in " ".join(result.notes)) == (not encoding.startswith("utf-8"))


@pytest.mark.parametrize(("encoding", "value"), [("cp1250", "żółty"), ("cp1254", "yoğurt"), ("cp1253", "ΓΑΛΑ")])
@pytest.mark.parametrize("kind", ["TABLE", "BASKETS"])
def test_a_guess_shows_the_words_that_it_gave(db, folder, encoding, value, kind):
    save([value], encoding)
    loaded = db.execute(f"LOAD {kind} t FROM 'f.csv'" + (" WITH KEY true" if kind == "BASKETS" else ""))
    read = db.execute("FROM t").fetchall()[-1][1]
    (note,) = [note for note in loaded.notes if "ENCODING" in note]
    assert (read if kind == "TABLE" else read[0]) in note
    named = db.execute(f"LOAD TABLE u FROM 'f.csv' WITH ENCODING '{encoding}'")
    assert db.execute("SELECT item FROM u").fetchall() == [(value,)]
    assert "ENCODING" not in " ".join(named.notes)


@pytest.mark.parametrize(("mark", "options"), [(b"\xef\xbb\xbf", ""), (b"", "WITH ENCODING 'utf-8'")])
def test_a_byte_that_does_not_fit_what_is_declared_is_an_error(db, folder, mark, options):
    Path("f.csv").write_bytes(mark + "k,item\n1,café\n".encode() + b"2,caf\xe9\n")
    with pytest.raises(mql.Error, match="not valid utf-8, from line 3"):
        db.execute(f"LOAD TABLE t FROM 'f.csv' {options}")


def test_utf_16_without_its_mark_must_be_named(db, folder):
    save(["tea"], "utf-16-le")
    with pytest.raises(mql.Error, match="ENCODING 'utf-16-le'"):
        db.execute("FROM 'f.csv'")
    with pytest.raises(mql.Error, match="ENCODING 'utf-16-le', which is the usual one"):
        db.execute("LOAD TABLE t FROM 'f.csv' WITH ENCODING 'utf-16'")
    assert db.execute("LOAD TABLE t FROM 'f.csv' WITH ENCODING 'utf-16-le'; FROM t").fetchall() == [(0, "tea")]


def test_noise_is_not_text(db, folder):
    Path("f.csv").write_bytes(random.Random(0).randbytes(5000))
    with pytest.raises(mql.Error, match="not a text file"):
        db.execute("FROM 'f.csv'")


def test_a_script_tells_of_a_guess(db, folder):
    Path("s.mql").write_text("SELECT 'crème'; SELECT 1", "cp1252")
    (note,) = db.run("s.mql").notes
    assert "cp1252" in note
    assert "crème" in note
