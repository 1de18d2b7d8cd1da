"""Read the text in an image, with RapidOCR running its three models on qops."""

import argparse
import json
import sys
from pathlib import Path

import qops


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("--json", action="store_true", help="print boxes and scores too")
    parser.add_argument("--onnxruntime", action="store_true", help="use ONNX Runtime, to compare")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")
    if not arguments.image.is_file():
        parser.error(f"{arguments.image} is not a file")

    if not arguments.onnxruntime:
        qops.replace_onnxruntime()  # before RapidOCR is imported
    from rapidocr import LoadImageError, RapidOCR

    try:
        result = RapidOCR(params={"Global.log_level": "error"})(arguments.image)
    except LoadImageError as error:
        parser.error(str(error))

    detections = zip(result.txts, result.scores, result.boxes, strict=True) if result.txts else ()
    lines = [{"text": text, "score": score, "box": box.tolist()} for text, score, box in detections]
    print(json.dumps(lines) if arguments.json else "\n".join(line["text"] for line in lines))


if __name__ == "__main__":
    main()
