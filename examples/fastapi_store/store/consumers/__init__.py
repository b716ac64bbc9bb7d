"""The routers of the worker, one for each area of the business."""
