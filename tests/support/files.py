"""Images and PDFs, made on the spot."""

import base64
import io
import random
import struct
import zlib

import PIL.Image


def noise(width=24, height=16, seed=0):
    return PIL.Image.frombytes(
        "RGB", (width, height), random.Random(seed).randbytes(3 * width * height)
    )


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def oriented(orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    return exif


def claiming(width, height):
    """A small PNG whose header gives this size."""
    png = saved(noise())
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def encoded(data):
    return base64.b64encode(data).decode()


def url_of(data, media_type="image/png"):
    return f"data:{media_type};base64,{encoded(data)}"


def bytes_in(url):
    return base64.b64decode(url.rpartition(",")[2])


def opened(url):
    return PIL.Image.open(io.BytesIO(bytes_in(url)))


def words(text):
    """What a page holds, to print a line."""
    return b"BT /F 12 Tf 20 100 Td (%s) Tj ET " % text.encode("cp1252")


def scan(width=1, height=1):
    """The same, to be covered by one grey image."""
    return b"q 288 0 0 144 0 0 cm BI /W %d /H %d /CS /G /BPC 8 /F /AHx ID 40> EI Q " % (
        width,
        height,
    )


def pdf(*pages, annotations=(), trailer="", is_packed=False, catalog="", page="", objects=()):
    """Its pages are 4 by 2 inches, and the first has the annotations.

    `page` goes in each page's dictionary. `objects` are numbered from 4, and the first is /X.
    """

    def references(numbers):
        return "[" + " ".join(f"{number} 0 R" for number in numbers) + "]"

    first_page = 4 + len(objects) + len(annotations)
    fields = references(range(4 + len(objects), first_page))
    kids = references(range(first_page, first_page + 2 * len(pages), 2))
    fonts = "<</Font <</F 3 0 R /X 4 0 R>> /XObject <</X 4 0 R>>>>"
    form = f"/AcroForm <</Fields {fields} /DR {fonts} /DA (/F 12 Tf 0 g)>>" if annotations else ""
    objects = [
        f"<</Type /Catalog /Pages 2 0 R {catalog or form}>>",
        f"<</Type /Pages /Kids {kids} /Count {len(pages)}>>",
        "<</Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding>>",
        *objects,
        *(f"<</Type /Annot /F 4 /Rect [20 20 200 50] {each}>>" for each in annotations),
    ]
    for index, content in enumerate(pages):
        own = f"/Contents {len(objects) + 2} 0 R /Annots {'[]' if index else fields} {page}"
        packing = "/Filter /FlateDecode" if is_packed else ""
        objects += [
            f"<</Type /Page /Parent 2 0 R /MediaBox [0 0 288 144] /Resources {fonts} {own}>>",
            f"<</Length {len(content)} {packing}>>\nstream\n{content.decode('latin-1')}\nendstream",
        ]
    text, table = "%PDF-1.7\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{each}\nendobj\n"
    end = f"trailer\n<</Size {len(objects) + 1} /Root 1 0 R {trailer}>>\nstartxref\n{len(text)}"
    return f"{text}{table}{end}\n%%EOF\n".encode("latin-1")


def stream(entries, content):
    return f"<<{entries} /Length {len(content)}>>\nstream\n{content.decode('latin-1')}\nendstream"


def locked_pdf():
    """The empty password does not match its keys."""
    keys = f"/O <{'11' * 32}> /U <{'22' * 32}>"
    lock = f"/Encrypt <</Filter /Standard /V 1 /R 2 /P -4 {keys}>> /ID [<00> <00>]"
    return pdf(words("Secret"), trailer=lock)


def pdf_bomb(num_megabytes):
    """A page of spaces. After a full flush, each megabyte packs to the same bytes."""
    packer = zlib.compressobj()
    first, again = (packer.compress(b" " * 10**6) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    return pdf(first + again * (num_megabytes - 1), is_packed=True)
