"""Losses and training metrics that several tasks share."""

import tensorflow as tf


def softmax_loss(logits: tf.Tensor, labels: tf.Tensor, smoothing: float) -> tf.Tensor:
    classes = logits.shape[-1]
    targets = tf.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes
    return -tf.reduce_mean(tf.reduce_sum(targets * tf.nn.log_softmax(logits), -1))


def accuracy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.cast(tf.argmax(logits, -1) == tf.cast(labels, tf.int64), tf.float32))
