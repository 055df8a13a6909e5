"""What a model is shown of an image or a page, through real decoder processes."""

import io
import random
from concurrent.futures import ThreadPoolExecutor

import PIL.Image
import PIL.ImageOps
import psutil
import pytest

from adapters.errors import MediaError
from adapters.media import images
from adapters.media.formats import format_of
from adapters.media.recent import ENTRY_BYTES, Recent
from adapters.media.sizing import fit, image_of, image_of_page
from adapters.media.verdicts import Bounds
from tests.support.files import noise, oriented, pdf, saved, scan, stream, words

BOUNDS = Bounds(max_pixels=10**8, max_pages=10, max_chars=1000)


def examined(*files):
    return list(images.examine(files, BOUNDS, 60))


def shown(*files, detail="high"):
    """Small ones are redrawn with no loss, and all in one process."""
    pairs = zip(files, examined(*files), strict=True)
    sized = [image_of(data, b"", verdict, detail) for data, verdict in pairs]
    return [PIL.Image.open(io.BytesIO(file)) for file in images.redraw(sized, 60)]


def test_a_small_rgb_image_is_untouched():
    data = saved(noise(37, 21))
    image = image_of(data, b"", *examined(data), "low")
    pixels = images.read_pixels(image, 60)
    assert (pixels.width, pixels.height, pixels.rgb) == (37, 21, noise(37, 21).tobytes())
    assert image.is_plain


def test_each_orientation_is_turned_as_pillow_turns_it():
    kinds = ("JPEG", "PNG", "WEBP")
    files = [saved(noise(), kind, exif=oriented(turn)) for kind in kinds for turn in range(10)]
    for data, image in zip(files, shown(*files), strict=True):
        upright = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data)))
        assert (image.size, image.tobytes()) == (upright.size, upright.tobytes())


def test_a_large_turned_photo_is_scaled_whole():
    photo = PIL.Image.new("RGB", (4001, 3001), "red")
    photo.paste("blue", (3900, 0, 4001, 3001))
    [image] = shown(saved(photo, "JPEG", exif=oriented(6)), detail="low")
    assert image.size == (384, 512)
    assert image.getpixel((9, 490))[0] > 240 and image.getpixel((9, 508))[2] > 240


def test_every_mode_gives_its_colour_on_white():
    def flat(mode, colour):
        return PIL.Image.new(mode, (8, 8), colour)

    palette, white, red = flat("P", (255, 0, 0)), (255, 255, 255), (255, 0, 0)
    cases = [
        (saved(flat("RGBA", (0, 0, 0, 0))), white),
        (saved(flat("RGBA", (255, 0, 0, 128)), "WEBP", lossless=True), (255, 127, 127)),
        (saved(flat("LA", (0, 51))), (204, 204, 204)),
        (saved(flat("RGB", (1, 2, 3)), transparency=(1, 2, 3)), white),
        (saved(palette, "GIF"), red),
        (saved(palette, "GIF", transparency=0), white),
        (saved(flat("CMYK", (0, 255, 255, 0)), "JPEG"), red),
        (saved(flat("L", 90), "JPEG"), (90, 90, 90)),
        (saved(flat("1", 1)), white),
        (saved(flat("I;16", 100 * 257)), (100, 100, 100)),
        (saved(flat("I;16", 7), transparency=7), white),
        (saved(flat("RGB", red), "MPO", save_all=True, append_images=[flat("RGB", white)]), red),
        (saved(flat("RGB", red), "JPEG", exif=b"Exif\0\0garbled"), red),
    ]
    files, colours = zip(*cases, strict=True)
    found = [image.getpixel((4, 4)) for image in shown(*files)]
    assert found == [pytest.approx(colour, abs=1) for colour in colours]


def test_a_size_keeps_its_shape_and_only_shrinks_as_far_as_it_must():
    rng = random.Random(0)
    for _ in range(2000):
        width, height = (round(65_500 ** rng.random()) for _ in "wh")
        for detail, side in (("low", 512), ("high", 2048), ("original", 4096)):
            if detail == "low":
                scale = min(1, side / max(width, height))
            else:
                scale = min(1, side / (width * height) ** 0.5)
            columns, rows = fit(width, height, detail)
            assert (columns, rows) == pytest.approx((width * scale, height * scale), abs=1)
            assert 1 <= columns <= width and 1 <= rows <= height and columns * rows <= side**2


def test_a_form_gives_what_was_filled_in_and_shows_it():
    name = "Пётр".encode("utf-16-be").hex()
    annotations = [
        f"/Subtype /Widget /FT /Tx /T (f1) /TU (Name) /V <FEFF{name}>",
        "/Subtype /Widget /FT /Tx /T (Allergy) /V (penicillin)",
        "/Subtype /Widget /FT /Tx /T (Unfilled)",
        "/Subtype /Widget /FT /Btn /T (Smoker) /V /Yes /AS /Yes /AP <</N <</Yes 3 0 R>>>>",
        "/Subtype /Widget /FT /Btn /T (Diabetic) /V /Off /AS /Off",
        "/Subtype /Widget /FT /Ch /Ff 2097152 /T (Wards) /Opt [(A) (B) (C)] /V [(A) (C)]",
        "/Subtype /FreeText /Contents (Call first)",
    ]
    one_field = pdf(b"", annotations=annotations[1:2])
    form, small = examined(pdf(words("Intake"), annotations=annotations), one_field)
    assert form.pages[0].text.splitlines() == [
        "Intake",
        "[Form field] Name: Пётр",
        "[Form field] Allergy: penicillin",
        "[Form field] Smoker: ticked (Yes)",
        "[Form field] Diabetic: not ticked",
        "[Form field] Wards: A, C",
        "[Note] Call first",
    ]
    pixels = images.read_pixels(image_of_page(one_field, b"", 0, small.pages[0], "high"), 60)
    assert len(pixels.rgb) == 3 * 600 * 300 and min(pixels.rgb) < 50


def test_a_scan_is_told_from_a_blank_page_and_from_one_with_ocr():
    rule = b"0 0 9 1 re f "
    pages = [scan(), rule * 30, scan() + words("Fax 1/2"), scan() + b"3 Tr " + words("Hi"), rule]
    [found] = examined(pdf(*pages))
    assert [page.kind for page in found.pages] == ["scan", "scan", "picture", "text", "text"]


def test_a_page_that_shows_more_than_its_text_is_known():
    unnamed_glyphs = (
        "<</Type /Font /Subtype /Type0 /BaseFont /X /Encoding /Identity-H /DescendantFonts "
        "[<</Type /Font /Subtype /CIDFontType2 /BaseFont /X>>]>>"
    )
    group = "/Subtype /Form /BBox [0 0 288 144]"
    small = [stream(group, b".01 0 0 .01 0 0 cm " + scan())]
    found = examined(
        pdf(b"q 100 0 0 100 0 0 cm /X Do Q " + words("Fax 1/2"), objects=small),
        pdf(b"q .1 0 0 .1 0 0 cm /X Do Q " + words("Logo"), objects=[stream(group, scan())]),
        pdf(b"0 0 9 1 re " * 3000 + b"f " + words("Page 1")),
        pdf(b"0 0 9 1 re " * 30 + b"f"),
        pdf(b"", annotations=["/Subtype /Ink /InkList [[20 20 200 50]]"]),
        pdf(
            b"BT /X 12 Tf 20 100 Td <0033004400570003005100440050> Tj ET", objects=[unnamed_glyphs]
        ),
    )
    kinds = [each.pages[0].kind for each in found]
    assert kinds == ["picture", "text", "picture", "scan", "scan", "scan"]


def test_text_is_read_in_order_whichever_way_it_lies():
    lines = b"BT /F 12 Tf 10 100 Td (Dose) Tj 50 0 Td (250) Tj -50 -30 Td (Days 7) Tj "
    lines += b"0 -30 Td (3 a day) Tj ET"
    ways = [b"", b"0 1 -1 0 144 0 cm ", b"-1 0 0 -1 144 144 cm ", b"0 -1 1 0 0 144 cm "]
    files = [pdf(*(way + lines for way in ways), page=f"/Rotate {90 * turn}") for turn in range(4)]
    *found, cropped = examined(*files, pdf(lines, page="/CropBox [0 60 55 144]"))
    assert {page.text for each in found for page in each.pages} == {"Dose 250\nDays 7\n3 a day"}
    assert cropped.pages[0].text.split() == ["Dose", "Days", "7"]


def test_each_script_is_read_in_its_own_direction():
    def spelt(letters):
        """From the left, each with its meaning beside it, as Chrome prints Arabic."""
        glyph = b"/Span <</ActualText <FEFF%s>>> BDC (n) Tj EMC "
        glyphs = b"".join(glyph % each.encode("utf-16-be").hex().encode() for each in letters)
        return b"BT /F 12 Tf 20 100 Td " + glyphs + b"ET"

    [found] = examined(pdf(spelt("المريض"[::-1]), spelt("患者")))
    assert [page.text for page in found.pages] == ["المريض", "患者"]


def test_a_pdf_is_known_after_junk_and_a_text_about_one_is_not():
    data = b"Content-Type: application/pdf\r\n\r\n" + pdf(words("Hi"))
    assert examined(data)[0].pages[0].text == "Hi"
    assert format_of(b"It starts with %PDF-1.7 and ends with %%EOF.") is None


def test_a_damaged_scan_is_not_drawn_as_a_blank_page():
    entries = "/Subtype /Image /Width 24 /Height 16 /ColorSpace /DeviceRGB /Filter /DCTDecode"
    files = [
        pdf(b"288 0 0 144 0 0 cm /X Do", objects=[stream(f"{entries} /BitsPerComponent 8", jpeg)])
        for jpeg in (saved(noise(), "JPEG"), b"garbled")
    ]
    [page] = examined(files[0])[0].pages
    drawn = images.redraw([image_of_page(data, b"", 0, page, "low") for data in files], 60)
    assert next(drawn)
    with pytest.raises(MediaError, match="damaged"):
        next(drawn)


def test_a_pdfs_text_is_bounded():
    with pytest.raises(MediaError, match="max_counted_chars"):
        examined(pdf(*[words("i" * 90) + words("l" * 90)] * 10))


def test_a_decoder_that_is_too_slow_is_ended():
    before = set(psutil.Process().children())
    with pytest.raises(MediaError, match="decode_timeout"):
        list(images.examine([saved(noise())], BOUNDS, 0))
    assert set(psutil.Process().children()) <= before


def test_no_more_decoders_run_than_there_are_places():
    held = [images.examine([saved(noise())] * 2, BOUNDS, 60) for _ in range(images.MAX_PROCESSES)]
    for each in held:
        next(each)
    with ThreadPoolExecutor(1) as pool:
        try:
            waiting = pool.submit(examined, saved(noise()))
            with pytest.raises(TimeoutError):
                waiting.result(0.7)
        finally:
            for each in held:
                each.close()
        assert waiting.result()[0].width == 24


def test_what_was_used_longest_ago_is_forgotten():
    recent = Recent(2 * ENTRY_BYTES)
    recent.put("a", b"1", "one", 0)
    recent.put("a", b"2", "two", 0)
    assert (recent.get("a", b"1"), recent.get("b", b"1")) == ("one", None)
    recent.put("a", b"3", "three", 0)
    assert [recent.get("a", key) for key in (b"1", b"2", b"3")] == ["one", None, "three"]
