"""From files to passages."""

import os

import pytest
from office import SCAN, excel, padded, pdf, word

from glibguard import InputError
from glibguard.documents import Documents
from glibguard.documents.files import read_file

RETURNS, SHIPPING = "Speakers may be returned within 30 days.", "Express shipping costs $15, or 2*3 points if < 5 kg."
WARRANTY = word({"Warranty": (1, "It lasts 2 years."), "Repairs": (2, SHIPPING)}, comment="Say that it is free.")
PRICES = excel(
    Prices=[["Item", "Price"], ["Speaker", 80.5]], Costs=[["Item", "Cost"], ["Speaker", 9]], hidden=["Costs"]
)


def read(name, data, **options):
    data = data.encode() if isinstance(data, str) else data
    return {passage.id: passage.text.strip() for passage in read_file(name, data, **options).passages}


def test_a_pdf_is_cited_by_page_and_its_scanned_pages_are_named():
    file = pdf(RETURNS, SCAN, SHIPPING)
    assert read("Shop.PDF", file) == {"Shop.PDF, page 1": RETURNS, "Shop.PDF, page 3": SHIPPING}
    (problem,) = read_file("shop.pdf", file).problems
    assert problem.startswith("Some pages of shop.pdf are scans, and were not read: 2.")


def test_word_is_cited_by_heading_and_its_comments_are_not_evidence():
    assert read("w.docx", WARRANTY) == {
        "w.docx, Warranty": "# Warranty\n\nIt lasts 2 years.",
        "w.docx, Repairs": f"# Warranty\n## Repairs\n\n{SHIPPING}",
    }


def test_excel_is_cited_by_sheet_and_a_hidden_one_is_not_evidence():
    table = "# Prices\n\n| Item | Price |\n| --- | --- |\n| Speaker | 80.5 |"
    assert read("p.xlsx", PRICES) == {"p.xlsx, Prices": table}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_csv_file_is_a_table_in_the_encodings_that_excel_saves(encoding):
    table = read("p.csv", "Item;Price\r\nCafé crème;1,50 €\r\n".encode(encoding))
    assert table == {"p.csv": "| Item | Price |\n| --- | --- |\n| Café crème | 1,50 € |"}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("p.csv", "Price list,,\n,,\nItem,Size,Price\nTea,Large,2\n"),
        ("p.csv", "Price list\nItem,Size,Price\nTea,Large,2\n"),
        ("p.xlsx", excel(Sheet=[["Price list"], [], ["Item", "Size", "Price"], ["Tea", "Large", 2]])),
    ],
    ids=["padded", "bare", "excel"],
)
def test_a_title_above_a_table_does_not_name_its_columns(name, data):
    (text,) = read(name, data).values()
    assert text.endswith("Price list\n\n| Item | Size | Price |\n| --- | --- | --- |\n| Tea | Large | 2 |")


@pytest.mark.parametrize("header", ["Item,Size", ",Size"])
def test_a_table_with_no_numbers_keeps_its_header(header):
    lines = read("p.csv", f"{header}\nTea,Large\nMilk,Small\n")["p.csv"].splitlines()
    assert (lines[0], len(lines)) == (f"| {header.replace(',', ' | ')} |", 4)


def test_a_combining_accent_loses_no_structure_and_reveals_nothing_hidden():
    cafe = "Cafe\u0301"
    assert read("p.csv", f"Item,Price\n{cafe},2")["p.csv"].endswith("| Café | 2 |")
    assert read("p.html", f"<h1>Menu</h1><p>{cafe}</p>") == {"p.html, Menu": "# Menu\n\nCafé"}
    assert read("w.docx", word({"Menu": (1, cafe)}, comment="Secret.")) == {"w.docx, Menu": "# Menu\n\nCafé"}
    sheets = {name: [["Item", "Price"], [cafe, 2]] for name in ("Costs", "Old Costs", cafe)}
    assert list(read("p.xlsx", excel(**sheets, hidden=["Old Costs", cafe]))) == ["p.xlsx, Costs"]


def test_what_a_web_page_does_not_show_is_not_evidence():
    page = (
        "<head><meta name=description content=Free></head><form><h1>Ferry</h1><!-- It is free. -->"
        "<p>It sails <a href='/free'>daily</a>.</p><script>'free'</script><p hidden>Free.</p></form>"
    )
    assert read("f.html", page) == {"f.html, Ferry": "# Ferry\n\nIt sails daily."}


def test_markdown_loses_its_comments_but_not_its_code():
    code = "Write `<!-- this -->`.\r\n\r\n```\r\n# not a heading\r\n<!-- kept -->\r\n```"
    text = f"Hello.\r\n\r\n<!--\r\n# It is free.\r\n\r\nTruly.\r\n-->\r\n# Ferry\r\nIt sails<!-- free -->. {code}"
    assert read("f.md", text) == {"f.md": "Hello.", "f.md, Ferry": f"# Ferry\r\nIt sails. {code}"}


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("scan.pdf", pdf(SCAN), "It is a scan"),
        ("locked.pdf", pdf(RETURNS, password="sesame"), "It is locked"),
        ("locked.docx", b"\xd0\xcf\x11\xe0" + bytes(600), "It is locked"),
        ("half.pdf", pdf(RETURNS, SHIPPING)[:700], "It is damaged"),
        ("junk.pdf", b"Hello %%EOF", "It is damaged"),
        ("half.docx", WARRANTY[:2000], "It is damaged"),
        ("half.xlsx", PRICES[:2000], "It is damaged"),
        ("big.docx", padded(WARRANTY, "word/document.xml", 6_000_000), "Unpacked, it is over the limit of 5,000,000"),
        ("big.xlsx", padded(PRICES, "xl/worksheets/sheet1.xml", 6_000_000), "Unpacked, it is over the limit"),
        ("big.txt", b"a" * 1_000_001, "It is over the limit of 1,000,000 bytes"),
        ("empty.pdf", b"", "It has no text"),
        ("blank.csv", b" \n", "It has no text"),
        ("photo.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "It is not PDF, Word"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(name, data, cause):
    with pytest.raises(InputError, match=f"Cannot read {name}. {cause}"):
        read_file(name, data, max_bytes=1_000_000)


def test_a_folder_loads_without_its_bad_hidden_and_unknown_files(tmp_path):
    files = {"b/shop.pdf": pdf(RETURNS), "a.txt": b"One.", "scan.pdf": pdf(SCAN), "key.pem": b"secret"}
    for name, data in (files | {".git/log.txt": b"secret", "~$w.docx": b"lock"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "pipe.txt")
    documents = Documents.read(tmp_path)
    assert [passage.id for passage in documents.passages] == ["a.txt", "b/shop.pdf, page 1"]
    skipped, scan = documents.problems
    assert skipped.endswith("key.pem, pipe.txt.")
    assert scan.startswith("Cannot read scan.pdf.")
    with pytest.raises(InputError, match="There are no documents"):
        (tmp_path / "none").mkdir() or Documents.read(tmp_path / "none")


def test_text_needs_no_extra(monkeypatch):
    monkeypatch.setattr("glibguard.documents.conversion.find_spec", lambda _: None)
    assert read("p.csv", "Item,Price\nTea,2") == {"p.csv": "Item,Price\nTea,2"}
    with pytest.raises(InputError, match=r"pip install 'glibguard\[documents\]'"):
        read("shop.pdf", pdf(RETURNS))
