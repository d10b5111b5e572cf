"""The formats' names, apart from their code, so that `--help` starts quickly."""

READ_FORMATS = ("coco", "yolo", "labelme", "labels", "semantic", "geojson")
WRITTEN_FORMATS = ("coco", "yolo", "labelme", "labels", "geojson", "imagej")
