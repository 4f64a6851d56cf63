"""PDFs written by hand, so that no reader is tested against its own writer."""

A4 = (595, 842)
LOCK = (
    f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >> "
    "/ID [<00> <00>]"
)


def write_pdf(path, texts, size=A4, created="", trailer="", is_turned=False, field=""):
    """A page for each text, whose lower half is darker than that of the page before.

    A turned page is set sideways and shown upright. `field` is typed into a form on the first.
    """
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(texts)))
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    box = f"/MediaBox [0 0 {size[0]} {size[1]}]"
    start = "0 1 -1 0 60 40 Tm" if is_turned else f"40 {size[1] - 60} Td"
    fields = f"[{4 + 2 * len(texts)} 0 R]"  # the last object
    form = f"/AcroForm << /Fields {fields} /DR {font} >>" if field else ""
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {form} >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(texts)} {box} >>",
        f"<< /CreationDate ({created}) >>",
    ]
    for number, text in enumerate(texts):
        lines = " ".join(f"({line}) Tj T*" for line in text.splitlines())
        shade = f"{0.75**number:.3f} g 0 0 {size[0]} {size[1] / 2} re f 0 g"
        content = f"{shade} BT /F 20 Tf 24 TL {start} {lines} ET"
        contents = f"/Contents {len(objects) + 2} 0 R /Rotate {90 * is_turned}"
        contents += f" /Annots {fields}" if field and not number else ""
        objects.append(f"<< /Type /Page /Parent 2 0 R /Resources {font} {contents} >>")
        objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
    if field:
        widget = "/Subtype /Widget /FT /Tx /T (name) /F 4 /Rect [40 500 400 530] /DA (/F 20 Tf)"
        objects.append(f"<< {widget} /V ({field}) >>")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R /Info 3 0 R {trailer} >>\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{body}{table}{end}startxref\n{len(body)}\n%%EOF\n")
    return path
