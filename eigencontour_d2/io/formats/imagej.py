"""ImageJ's regions of interest: a `.zip` an image, for its ROI Manager."""

from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from roifile import ROI_TYPE, ImagejRoi

from eigencontour_d2.files import safe_name
from eigencontour_d2.io.dataset import class_colour
from eigencontour_d2.io.formats.writing import Labelled, Writer
from eigencontour_d2.shapes.outlines import Outlines
from eigencontour_d2.shapes.polygons import geometries, outline_of

MOVE_TO, LINE_TO, CLOSE = 0, 1, 4  # the steps of a composite shape's path
MAX_GROUP = 255
MAX_PLAIN_COORDINATE = 32_767  # a polygon stores 16 bits, and a composite shape floats


def _roi(shape: Outlines) -> ImagejRoi:
    if len(shape.holes) == 1 and shape.vertices.max() < MAX_PLAIN_COORDINATE:
        roi = ImagejRoi.frompoints(shape.vertices)
        roi.roitype = ROI_TYPE.POLYGON
        return roi
    steps = []
    for ring in outline_of(geometries(shape)[0]).rings() or shape.rings():  # overlapping parts would cancel
        rows = np.column_stack([np.full(len(ring), LINE_TO), ring])
        rows[0, 0] = MOVE_TO
        steps += [rows.ravel(), np.array([CLOSE])]
    path = np.concatenate(steps).astype(np.float32)
    left, top, right, bottom = shape.boxes()[0].clip(max=MAX_PLAIN_COORDINATE).astype(int).tolist()
    bounds = {"left": left, "top": top, "right": right, "bottom": bottom}
    return ImagejRoi(roitype=ROI_TYPE.RECT, multi_coordinates=path, shape_roi_size=len(path), **bounds)


class FormatWriter(Writer):
    def _write(self, labelled: Labelled, stem: str) -> None:
        with ZipFile(self._new_file(labelled.image.split, f"{stem}.zip"), "w", ZIP_DEFLATED) as archive:
            for row, class_index in enumerate(labelled.classes.tolist()):
                roi = _roi(labelled.shapes[row : row + 1])
                roi.name = f"{labelled.numbers[row]:04}-{safe_name(self.class_names[class_index])}"
                roi.group = class_index + 1 if class_index < MAX_GROUP else 0
                roi.stroke_color = bytes([255, *class_colour(class_index)])
                archive.writestr(f"{roi.name}.roi", roi.tobytes())
