"""What agents on a Keras model share: each hands these jobs to its learner and its observer."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from tfq_vqdqn.algorithms import archive
from tfq_vqdqn.algorithms.agent import Agent
from tfq_vqdqn.algorithms.observer import Observer
from tfq_vqdqn.models.backend import keras
from tfq_vqdqn.models.encoded import EncodedModel
from tfq_vqdqn.models.model_inputs import count_outputs, encoding_for
from tfq_vqdqn.models.training import stored_settings
from tfq_vqdqn.models.training.compile_settings import CompileSettings
from tfq_vqdqn.models.training.learner import Learner
from tfq_vqdqn.quantum.devices.options import Estimate
from tfq_vqdqn.rl.spaces.encoding import Encoding
from tfq_vqdqn.rl.spaces.layout import Layout

if TYPE_CHECKING:
    from tfq_vqdqn.quantum.devices.device import Device


class NetworkAgent(Agent):
    def take_model(self, model: keras.Model) -> None:
        if not isinstance(model, keras.Model):
            raise ValueError(f"expected a tf_keras model, such as vq.QNetwork.for_env(env), got {model!r:.80}")
        self._learner = Learner(model)
        self._observer: Observer | None = None
        if isinstance(actor := self._learner.actor, EncodedModel):
            self.layout, self.actions = actor.encoding.layout, range(actor.action_count)
            self.use_encoding(actor.encoding, actor.action_count)

    @property
    def network(self) -> keras.Model:
        self.release()
        return self._learner.actor

    @property
    def optimizer(self) -> keras.optimizers.Optimizer | None:
        self.release()
        return self._learner.settings.optimizer if self._learner.settings else None

    @property
    def layers(self) -> Sequence[keras.layers.Layer]:
        return list(self.network.layers)

    @property
    def encoding(self) -> Encoding | None:
        return self._observer.model_encoding if self._observer else None

    @property
    def engine(self) -> str:
        return self._learner.engine

    @property
    def path(self) -> str | None:
        """On the fused engine: "kernels" if they train the whole model, "operation" if TensorFlow calls them."""
        return None if self.engine != "fused" else "kernels" if self._learner.mirror else "operation"

    def predict(self, observations: Any, device: "Device | None" = None) -> np.ndarray:
        with self._learner.lock:
            features = self.observer.model_encoding(observations)
            predictor = self._learner.predictor(device)
            with device.one_call(lambda: self.cost_of_reading(len(features))) if device else nullcontext():
                return predictor.outputs(features)

    def get_weights(self) -> list[np.ndarray]:
        return self._learner.get_weights()

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        self.release()
        self._learner.set_weights(weights)

    def count_params(self) -> int:
        return int(self._learner.actor.count_params()) if self._learner.actor.built else 0

    def all_rows(self) -> np.ndarray:
        return self.observer.encoding.all_rows()

    def cost_of_reading(self, samples: int) -> Estimate:
        return Estimate(1, samples * self._learner.circuits_per_pass()[0])

    def release(self) -> None:
        self._learner.release()

    def holding_still(self) -> AbstractContextManager[Any]:
        return self._learner.lock

    @property
    def observer(self) -> Observer:
        if not self._observer:
            raise ValueError("this model's observations are not known yet: call agent.bind(env), or fit it")
        return self._observer

    def adopt(self, layout: Layout, actions: int) -> None:
        encoding = encoding_for(self._learner.actor, layout)
        if (outputs := count_outputs(self._learner.actor, encoding.width)) != actions:
            raise ValueError(f"the model has {outputs} outputs, but the environment has {actions} actions")
        self.use_encoding(encoding, actions)
        if self._learner.settings:
            self.use_settings(self._learner.settings)

    def use_encoding(self, encoding: Encoding, outputs: int) -> None:
        self._observer, self._learner.width = Observer(self._learner.actor, encoding), encoding.width

    @abstractmethod
    def use_settings(self, settings: CompileSettings) -> None:
        """`compile`, once its arguments are checked."""

    def reapply_settings(self) -> None:
        """After a change of options, if the agent is compiled."""
        if self._learner.settings and not self._learner.missing_device:
            self.use_settings(self._learner.settings)

    @abstractmethod
    def cost_of_training(self, steps: int) -> Estimate:
        """What a backend would be sent for this many further steps."""

    def training_call(self, episodes: int | None, steps: int | None) -> AbstractContextManager[None]:
        def estimate() -> Estimate:
            least = min(count for count in (episodes, steps) if count is not None)
            return self.cost_of_training(least)._replace(bound="at least " if episodes else "about ")

        return self._learner.device.one_call(estimate) if self._learner.device else nullcontext()

    def prepare_training(self) -> None:
        settings = self._learner.check_ready()
        if self._learner.is_stale:
            self.use_settings(settings)
        self.observer.start_survey()

    def finish_training(self) -> None:
        self._learner.finish_training()

    def get_state(self) -> archive.Contents:
        contents, observer = super().get_state(), self._observer
        contents.network = self._learner.model
        contents.header["encoding"] = observer and observer.encoding.get_config()
        contents.header["training"], slots = stored_settings.describe(self._learner)
        contents.put_group("optimizer", slots)
        if observer and observer.survey:
            contents.arrays["survey"] = observer.survey.rows
        return contents

    def set_state(self, contents: archive.Contents) -> None:
        header, model = contents.header, self._learner.model
        if header["encoding"]:
            encoding = Encoding.from_config(header["encoding"])
            if self._observer and encoding.width != self._observer.encoding.width:
                raise ValueError("its encoding does not fit its network")
            self.use_encoding(encoding, len(self.actions) or count_outputs(self._learner.actor, encoding.width))
            if self._learner.critic is not None:
                count_outputs(self._learner.critic, encoding.width)  # builds it
        super().set_state(contents)
        if "survey" in contents.arrays:
            self.observer.start_survey(contents.arrays["survey"])
        if header["training"]:
            self.use_settings(stored_settings.restored(header["training"], contents.group("optimizer"), model))
            self._learner.missing_device = header["training"]["missing_device"]
