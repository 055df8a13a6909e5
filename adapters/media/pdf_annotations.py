"""What people have filled in or noted on a PDF's page. It is no part of the page's own text."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

TICKED_FIELDS = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
# A pop-up repeats the note that it belongs to.
NOT_NOTES = (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_LINK)
DRAWINGS = (raw.FPDF_ANNOT_INK, raw.FPDF_ANNOT_STAMP)


def written_on(page: pdfium.PdfPage) -> Iterator[str]:
    """A line for each, such as "[Form field] Allergies: penicillin"."""
    return filter(None, (_describe(page.formenv, each) for each in _shown_on(page)))


def is_drawn_on(page: pdfium.PdfPage) -> bool:
    """With a pen, or by pasting in a picture."""
    kinds = {raw.FPDFAnnot_GetSubtype(each) for each in _shown_on(page)}
    return not kinds.isdisjoint(DRAWINGS)


def _shown_on(page: pdfium.PdfPage) -> Iterator[Any]:
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if not raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN:
            yield annotation
        raw.FPDFPage_CloseAnnot(annotation)


def _describe(form: Any, annotation: Any) -> str | None:
    if raw.FPDFAnnot_GetSubtype(annotation) not in NOT_NOTES:
        note = _string(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        return note and f"[Note] {note}"
    if form and raw.FPDFAnnot_GetFormFieldType(form, annotation) >= 0:
        label = _string(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
        name = label or _string(raw.FPDFAnnot_GetFormFieldName, form, annotation)
        value = _value(form, annotation)
    else:  # some tools that merge PDFs keep the fields and lose the form
        name = _string(raw.FPDFAnnot_GetStringValue, annotation, b"T")
        value = _string(raw.FPDFAnnot_GetStringValue, annotation, b"V")
    return value and f"[Form field] {name}: {value}"


def _value(form: Any, field: Any) -> str:
    kind = raw.FPDFAnnot_GetFormFieldType(form, field)
    if kind in TICKED_FIELDS:
        if raw.FPDFAnnot_IsChecked(form, field):
            return f"ticked ({_string(raw.FPDFAnnot_GetFormFieldExportValue, form, field)})"
        return "not ticked" if kind == raw.FPDF_FORMFIELD_CHECKBOX else ""
    chosen = [
        _string(raw.FPDFAnnot_GetOptionLabel, form, field, option)
        for option in range(raw.FPDFAnnot_GetOptionCount(form, field))
        if raw.FPDFAnnot_IsOptionSelected(form, field, option)
    ]
    return ", ".join(chosen) or _string(raw.FPDFAnnot_GetFormFieldValue, form, field)


def _string(getter: Callable[..., int], *arguments: object) -> str:
    """PDFium's getters give the size first, and then UTF-16 that ends in a zero."""
    num_bytes = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (num_bytes // 2))()
    getter(*arguments, buffer, num_bytes)
    return bytes(buffer)[:-2].decode("utf-16-le", "replace").strip()
