// The plugin: bqe_abi.h on one side, bqe_codec.plugin.session.Session on the other.
// Python is started once, the GIL is held only during a call, and no exception reaches the host.
#include <pybind11/embed.h>
#include <pybind11/numpy.h>

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "bqe_abi.h"

namespace py = pybind11;

namespace {

py::handle session;                   // owned; a py::object would be released after Python has gone
PyThreadState* ownThread = nullptr;   // set if the interpreter is ours
std::string lastError, lastUnit;

// The host's buffer as an (N, 3) array, without a copy.
template<typename T>
py::object rows(const T* data, int64_t count)
{
  if (!data)
    return py::none();
  return py::array_t<T>({py::ssize_t(count), py::ssize_t(3)}, data, py::capsule(data));
}

py::object wrap(const bqe_frame* frame)
{
  if (!frame)
    return py::none();
  return session.attr("frame")(
    rows(frame->positions, frame->points), rows(frame->coded, frame->points), rows(frame->output, frame->points),
    reinterpret_cast<uintptr_t>(frame->side_info));
}

std::string describe(py::error_already_set& error)
{
  try {
    return py::str(py::module_::import("bqe_codec.errors").attr("describe")(error.value()));
  } catch (const py::error_already_set&) {
    const std::string text = error.what();
    return text.substr(0, text.find('\n')) + "; run `bqe doctor`";
  }
}

template<typename Call>
int guarded(Call call, bool needsSession = true)
{
  if (needsSession && !session) {
    lastError = "the plugin is not open";
    return -1;
  }
  py::gil_scoped_acquire gil;
  try {
    return call();
  } catch (py::error_already_set& error) {
    lastError = describe(error);
  } catch (const std::exception& error) {
    lastError = error.what();
  }
  return -1;
}

bool startPython()
{
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;
  config.configure_c_stdio = 0;
  config.parse_argv = 0;
  PyStatus status = PyStatus_Ok();
  if (const char* python = std::getenv("BQE_PYTHON"))  // finds the environment's packages
    status = PyConfig_SetBytesString(&config, &config.executable, python);
  if (!PyStatus_Exception(status))
    status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status)) {
    lastError = std::string("Python does not start; run `bqe doctor`: ") + (status.err_msg ? status.err_msg : "");
    return false;
  }
  py::detail::get_internals();  // pybind11 sets itself up while this thread still has the GIL
  ownThread = PyEval_SaveThread();
  return true;
}

int openSession()
{
  if (!Py_IsInitialized() && !startPython())
    return -1;
  return guarded([] {
    session.dec_ref();
    session = py::handle();
    session = py::module_::import("bqe_codec.plugin.session").attr("Session")().release();
    return 0;
  }, false);
}

int closeSession()
{
  const int result = guarded([] {
    const auto closing = py::reinterpret_steal<py::object>(session);
    session = py::handle();
    closing.attr("close")();
    return 0;
  });
  if (ownThread) {
    PyEval_RestoreThread(ownThread);
    ownThread = nullptr;
    Py_Finalize();  // flushes Python's output and joins its threads
  }
  return result;
}

const bqe_api api = {
  BQE_ABI_VERSION,
  sizeof(bqe_api),
  [] { return lastError.c_str(); },
  openSession,
  closeSession,
  [](const bqe_frame* frame) { return guarded([=] { return session.attr("push")(wrap(frame)), 0; }); },
  [](bqe_points* replacement) {
    return guarded([=] { return session.attr("pull")(reinterpret_cast<uintptr_t>(replacement)).cast<int>(); });
  },
  [] { return guarded([] { return session.attr("flush")(), 0; }); },
  [](const bqe_unit* unit) {
    return guarded([=] { return session.attr("read_unit")(unit->type, py::bytes(unit->data, unit->length)).cast<int>(); });
  },
  [](bqe_unit* unit) {
    return guarded([=] {
      const py::object next = session.attr("emit_unit")();
      if (next.is_none())
        return 0;
      lastUnit = next.attr("payload").cast<std::string>();
      *unit = {next.attr("type").cast<int32_t>(), lastUnit.size(), lastUnit.data()};
      return 1;
    });
  },
  [](const bqe_frame* reference, const bqe_frame* source) {
    return guarded([=] { return session.attr("filter_reference")(wrap(reference), wrap(source)), 0; });
  },
  [](const bqe_frame* slice, uint16_t* prediction) {
    return guarded([=] { return session.attr("predict_slice")(wrap(slice), rows(prediction, slice->points)).cast<int>(); });
  },
};

}  // namespace

extern "C" __attribute__((visibility("default"))) const bqe_api* bqe_plugin()
{
  return &api;
}
