"""Files of objects: MOTChallenge, COCO, YOLO, LabelMe, Pascal VOC and GeoJSON."""
