"""Backends that run offline and count what reaches them."""

import json
from unittest import mock

import numpy as np
from ibm_quantum_schemas.common import CompressedTensorModel
from qiskit.primitives import StatevectorSampler
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError
from qiskit_ibm_runtime import IBMBackend, QiskitRuntimeService, RuntimeJobV2
from qiskit_ibm_runtime.fake_provider import FakeLimaV2
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS


class Vendor(GenericBackendV2):
    """Has no noise but a lopsided readout error, of which its target says nothing. `spoil` may change each job."""

    def __init__(self, readout=0.0, most_circuits=None):
        super().__init__(5, seed=1, noise_info=False)
        self.jobs, self.sizes, self.most_circuits, self.spoil = {}, [], most_circuits, lambda job: None
        self.noise = NoiseModel()
        self.noise.add_all_qubit_readout_error(ReadoutError([[1, 0], [readout, 1 - readout]]))

    @property
    def max_circuits(self):
        return self.most_circuits

    def run(self, circuits, **options):
        job = AerSimulator(noise_model=self.noise).run(circuits, **options)
        self.spoil(job)
        self.jobs[job.job_id()] = job
        self.sizes.append(len(circuits))
        return job

    def retrieve_job(self, job_id):
        return self.jobs[job_id]


class Cloud:
    """A real IBMBackend, whose service and HTTP client are mocks. Jobs run without noise."""

    def __init__(self):
        snapshot, self.client, self.service = FakeLimaV2(), mock.Mock(), mock.Mock(spec=QiskitRuntimeService)
        self.programs, self.sessions, self.state = [], [], {"status": "COMPLETED"}
        self.client.backend_properties.side_effect = lambda *_, **__: json.loads(
            json.dumps(snapshot.properties().to_dict(), default=str)
        )
        self.client.job_get.side_effect = lambda job_id: {"state": self.state}
        self.client.job_results.side_effect = self.results
        self.client.create_session.return_value = {"id": "the-session"}
        self.service.is_local = False
        self.service._get_api_client.return_value = self.client
        self.service._run.side_effect = self.submit
        self.service.job.side_effect = self.job
        self.backend = IBMBackend(snapshot.configuration(), self.service, self.client)

    def submit(self, inputs, session_id=None, **_):
        self.programs.append(inputs)
        self.sessions.append(session_id)
        return self.job(f"job-{len(self.programs) - 1}")

    def job(self, job_id):
        return RuntimeJobV2(self.backend, self.client, job_id, "executor", self.service)

    def results(self, job_id):
        inputs = self.programs[int(job_id.removeprefix("job-"))]
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[inputs["schema_version"]]
        program = converter.decoder(converter.model.model_validate(inputs))[0]
        pubs = [(item.circuit, item.circuit_arguments) for item in program.items]
        data = []
        for result in StatevectorSampler(seed=np.random.default_rng(0)).run(pubs, shots=program.shots).result():
            bits = CompressedTensorModel.from_numpy(result.data.c.to_bool_array(order="little"))
            data.append({"results": {"c": bits.model_dump(mode="json")}, "metadata": {}})
        echoed = {key: inputs["quantum_program"][key] for key in ("passthrough_data", "semantic_role")}
        return json.dumps({"schema_version": "v2.0", "data": data, "metadata": {"chunk_timing": []}, **echoed})
