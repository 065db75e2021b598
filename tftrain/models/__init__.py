"""Plain Keras models, usable without the trainer. The names in `__all__` are public."""

from tftrain.models.image_nets import ImageBackbone
from tftrain.models.pointnet import PointClassifier
from tftrain.models.video_resnet import VideoResNet

__all__ = ["ImageBackbone", "PointClassifier", "VideoResNet"]
