"""Real PDF, Word and Excel files, written by the libraries that people write them with."""

import io
import zipfile

import docx
import openpyxl
from fpdf import FPDF
from PIL import Image

#: Stands for a page that is only an image.
SCAN = object()


def pdf(*pages, password=None):
    file = FPDF()
    if password:
        file.set_encryption(owner_password=password, user_password=password)
    file.set_font("helvetica", size=11)
    for page in pages:
        file.add_page()
        if page is SCAN:
            file.image(Image.effect_noise((60, 80), 50), w=190)
        else:
            file.multi_cell(0, 6, page)
    return bytes(file.output())


def word(sections, comment=None):
    """`sections` maps each heading to its level and its paragraph."""
    file = docx.Document()
    for heading, (level, text) in sections.items():
        file.add_heading(heading, level)
        paragraph = file.add_paragraph(text)
    if comment:
        file.add_comment(paragraph.runs[0], text=comment)
    return _saved(file)


def excel(hidden=(), **sheets):
    file = openpyxl.Workbook()
    file.remove(file.active)
    for name, rows in sheets.items():
        sheet = file.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    return _saved(file)


def padded(archive, part, size):
    """A Word or Excel file that is small, and unpacks to more than `size` bytes."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name) + b" " * (size if name == part else 0))
    return out.getvalue()


def handbook(rooms=300):
    """Pages that each have one fact of their own, and are too long together for a small model's window."""
    filler = "Staff must keep the corridors clear at all times. Visitors sign the book at the front desk."
    return [f"{filler} Room {100 + n} has {7 + n} chairs. {filler}" for n in range(rooms)]


def _saved(file):
    out = io.BytesIO()
    file.save(out)
    return out.getvalue()
