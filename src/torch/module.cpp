// The Python module systolic._C. The rest of torch.tpu goes through torch.accelerator.
#include <Python.h>

#include <array>
#include <map>

#include "torch/backend.h"
#include "torch/session.h"

// From libtorch_python, whose header would bring all of pybind11 with it.
__attribute__((visibility("default"))) PyObject *THPGenerator_Wrap(const at::Generator &generator);

namespace systolic {
namespace {

template <typename Body>
PyObject *guarded(Body body) {
  try {
    return body();
  } catch (const c10::Error &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what_without_backtrace());
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

PyObject *to_python(int64_t value) { return PyLong_FromLongLong(value); }
PyObject *to_python(const std::string &value) { return PyUnicode_DecodeFSDefault(value.c_str()); }

template <typename Pairs>
PyObject *to_dict(const Pairs &pairs) {
  PyObject *dict = PyDict_New();
  for (const auto &[name, value] : pairs) {
    PyObject *item = dict ? to_python(value) : nullptr;
    if (!item || PyDict_SetItemString(dict, name.c_str(), item) < 0) Py_CLEAR(dict);
    Py_XDECREF(item);
  }
  return dict;
}

// The arguments are paths as bytes: the host plugin, then the folders that hold packages.
PyObject *py_configure(PyObject *, PyObject *paths) {
  return guarded([&]() -> PyObject * {
    std::vector<std::string> folders;
    for (Py_ssize_t i = 0; i < PyTuple_Size(paths); i++) {
      const char *path = PyBytes_AsString(PyTuple_GetItem(paths, i));
      if (!path) return nullptr;
      folders.emplace_back(path);
    }
    TORCH_CHECK(!folders.empty(), "configure() needs the path of the host plugin");
    configure({folders.begin() + 1, folders.end()}, folders.front());
    Py_RETURN_NONE;
  });
}

PyObject *py_register(PyObject *, PyObject *) {
  return guarded([] {
    register_device();
    register_storage_ops();
    register_transfer_ops();
    register_lowered_ops();
    register_attention_choice();
    register_fallback();
    Py_RETURN_NONE;
  });
}

PyObject *py_drain(PyObject *, PyObject *) {
  return guarded([] {
    {
      const std::unique_ptr<PyThreadState, void (*)(PyThreadState *)> without_gil(PyEval_SaveThread(),
                                                                                  PyEval_RestoreThread);
      drain_autograd();
    }
    Py_RETURN_NONE;
  });
}

PyObject *py_info(PyObject *, PyObject *) {
  return guarded([] {
    const sy_plugin *plugin = sy_client_plugin(session().client);
    std::vector<std::pair<std::string, std::string>> facts = {
        {"plugin", plugin->name},
        {"library", plugin->library},
        {"reason", plugin->reason},
        {"devices", std::to_string(sy_client_device_count(session().client))},
    };
    int count = 0;
    const sy_property *properties = sy_device_properties(session().device, &count);
    for (int i = 0; i < count; i++) facts.emplace_back(properties[i].name, properties[i].value);
    return to_dict(facts);
  });
}

PyObject *py_stats(PyObject *, PyObject *) {
  return guarded([] {
    std::vector<std::pair<std::string, int64_t>> counters;
    for (int i = 0; i < SY_COUNTERS; i++) {
      counters.emplace_back(sy_counter_name(static_cast<sy_counter>(i)), sy_counter_value(static_cast<sy_counter>(i)));
    }
    return to_dict(counters);
  });
}

PyObject *py_compiled_ops(PyObject *, PyObject *) {
  return guarded([] {
    using Counts = std::map<std::string, int64_t>;
    Counts counts;
    const auto add = [](void *user, const char *name, int64_t count) { (*static_cast<Counts *>(user))[name] = count; };
    if (is_open()) sy_context_visit_compiled(session().context, add, &counts);
    return to_dict(counts);
  });
}

PyObject *py_default_generator(PyObject *, PyObject *) {
  return guarded([] { return THPGenerator_Wrap(default_generator()); });
}

std::array<PyMethodDef, 12> methods = {{
    {"configure", py_configure, METH_VARARGS, nullptr},
    {"register", py_register, METH_NOARGS, nullptr},
    {"drain", py_drain, METH_NOARGS, nullptr},
    {"info", py_info, METH_NOARGS, nullptr},
    {"stats", py_stats, METH_NOARGS, nullptr},
    {"compiled_ops", py_compiled_ops, METH_NOARGS, nullptr},
    {"default_generator", py_default_generator, METH_NOARGS, nullptr},
    {"device_index", [](PyObject *, PyObject *) { return to_python(our_device().index()); }, METH_NOARGS, nullptr},
    {"tpu_chip_count", [](PyObject *, PyObject *) { return to_python(tpu_chip_count()); }, METH_NOARGS, nullptr},
    {"is_open", [](PyObject *, PyObject *) { return PyBool_FromLong(is_open()); }, METH_NOARGS, nullptr},
    {"is_forked", [](PyObject *, PyObject *) { return PyBool_FromLong(is_forked()); }, METH_NOARGS, nullptr},
    {},
}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "systolic._C", nullptr, -1, methods.data(), nullptr, nullptr, nullptr, nullptr};

} // namespace
} // namespace systolic

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&systolic::definition); } // NOLINT(bugprone-reserved-identifier)
