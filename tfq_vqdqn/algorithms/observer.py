"""Turns an agent's observations into its model's features, and finds their scale while training starts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.rl.spaces.encoding import Encoding
from tfq_vqdqn.rl.spaces.remembering import remembering
from tfq_vqdqn.rl.spaces.scale import ScaleSurvey


def encoder_of(encoding: Encoding) -> Callable[[Any], np.ndarray]:
    return remembering(lambda observation: encoding([observation])[0], encoding.layout)


class Observer:
    """`encoding` and `encode` are those of training, which `follow_model` keeps in step with the model's own."""

    def __init__(self, model: keras.Model, encoding: Encoding) -> None:
        self._model, self.encoding, self.encode = model, encoding, encoder_of(encoding)
        self._scaled = encoding.takes_scale
        self.survey: ScaleSurvey | None = None

    @property
    def model_encoding(self) -> Encoding:
        return self._model.encoding if self._scaled else self.encoding

    def start_survey(self, rows: np.ndarray | None = None) -> None:
        """Goes on from `rows`, or starts if the model has no scale yet."""
        if rows is not None or (isinstance(self._model, EncodedModel) and self._model.lacks_scale):
            self.survey = ScaleSurvey(self.encoding.layout, rows)

    def observe(self, observation: Any, episodes: int) -> bool:
        """Whether this has given the model a new scale."""
        assert self.survey
        if (scale := self.survey.add(observation, episodes)) is None:
            return False
        self.survey = None if self.survey.settled else self.survey
        self._model.observation_scale.assign(scale)
        return True

    def follow_model(self) -> Encoding | None:
        """The earlier encoding, if new weights or observations have changed the scale."""
        earlier, self.encoding = self.encoding, self.model_encoding
        if self.encoding is earlier or self.encoding == earlier:
            return None
        self.encode = encoder_of(self.encoding)
        return earlier
