// PYBIND11_MODULE for plain functions of tensors and numbers. It builds in a quarter of the time that pybind11 takes;
// a source that needs more fails to compile against it, and is built with the real thing.
#pragma once
#include <kv/prelude.h>

#pragma GCC visibility push(default)
PyObject* THPVariable_Wrap(const at::TensorBase&);
extern PyObject* THPVariableClass;
namespace torch {
void translate_exception_to_python(const std::exception_ptr&);
}
#pragma GCC visibility pop

namespace torch {
template <class Function>
Function wrap_pybind_function(Function function) { return function; }
}  // namespace torch

namespace kv::binding {

struct Mismatch {};
struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};

inline std::unique_ptr<PyObject, Release> owned(PyObject* object) {
  if (!object) throw Mismatch();
  return {object, {}};
}

template <class T, template <class...> class Template>
constexpr bool is_a = false;
template <template <class...> class Template, class... Args>
constexpr bool is_a<Template<Args...>, Template> = true;

// Holds a converted argument: a list must outlive the ArrayRef that the function takes.
template <class T> struct Holder { using type = T; };
template <class T> struct Holder<c10::ArrayRef<T>> { using type = std::vector<T>; };

template <class T>
T from_python(PyObject* object) {
  if constexpr (std::is_same_v<T, at::Tensor>) {
    if (PyObject_IsInstance(object, THPVariableClass) != 1) throw Mismatch();
    auto* impl = static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(owned(PyObject_GetAttrString(object, "_cdata")).get()));
    return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
  } else if constexpr (std::is_same_v<T, bool>) {
    if (object != Py_None && !PyNumber_Check(object)) throw Mismatch();
    return PyObject_IsTrue(object) == 1;
  } else if constexpr (std::is_integral_v<T>) {
    if (PyFloat_Check(object) || !PyNumber_Check(object)) throw Mismatch();
    const auto number = owned(PyNumber_Long(object));
    const __int128 value = std::is_signed_v<T> ? __int128(PyLong_AsLongLong(number.get())) : PyLong_AsUnsignedLongLong(number.get());
    if (PyErr_Occurred() || T(value) != value) throw Mismatch();
    return T(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    if (!PyNumber_Check(object)) throw Mismatch();
    return T(PyFloat_AsDouble(owned(PyNumber_Float(object)).get()));
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!PyUnicode_Check(object)) throw Mismatch();
    return PyUnicode_AsUTF8(object);
  } else if constexpr (is_a<T, std::optional>) {
    return object == Py_None ? T() : T(from_python<typename T::value_type>(object));
  } else {
    static_assert(is_a<T, std::vector>, "this parameter needs pybind11");
    if (!PySequence_Check(object) || PyUnicode_Check(object)) throw Mismatch();
    T items;
    for (Py_ssize_t i = 0; i < PySequence_Size(object); ++i)
      items.push_back(from_python<typename T::value_type>(owned(PySequence_GetItem(object, i)).get()));
    return items;
  }
}

template <class T>
PyObject* to_python(const T& value) {
  if constexpr (std::is_same_v<T, at::Tensor>) return THPVariable_Wrap(value);
  else if constexpr (std::is_same_v<T, bool>) return PyBool_FromLong(value);
  else if constexpr (std::is_integral_v<T>) return PyLong_FromLongLong(value);
  else if constexpr (std::is_floating_point_v<T>) return PyFloat_FromDouble(value);
  else if constexpr (is_a<T, std::tuple> || is_a<T, std::pair>) {
    return std::apply([](auto&... items) { return PyTuple_Pack(sizeof...(items), owned(to_python(items)).get()...); }, value);
  } else {
    static_assert(is_a<T, std::vector>, "this result needs pybind11");
    PyObject* list = PyList_New(value.size());
    for (size_t i = 0; i < value.size(); ++i) PyList_SET_ITEM(list, i, to_python(value[i]));
    return list;
  }
}

template <class Result, class... Args, size_t... I>
PyObject* call(Result (*function)(Args...), PyObject* arguments, std::index_sequence<I...>) {
  if (PyTuple_GET_SIZE(arguments) != sizeof...(Args)) throw Mismatch();
  // A function may take its arguments by value or by reference, and each converted one lives until it has returned.
  return [&](typename Holder<std::decay_t<Args>>::type... values) {
    if constexpr (std::is_void_v<Result>) return function(values...), Py_NewRef(Py_None);
    else return to_python(function(values...));
  }(from_python<typename Holder<std::decay_t<Args>>::type>(PyTuple_GET_ITEM(arguments, I))...);
}

template <class Result, class... Args>
PyObject* dispatch(PyObject* self, PyObject* arguments) {
  try {
    const auto function = reinterpret_cast<Result (*)(Args...)>(PyCapsule_GetPointer(self, PyCapsule_GetName(self)));
    return call(function, arguments, std::index_sequence_for<Args...>());
  } catch (const Mismatch&) {
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%s(): incompatible function arguments", PyCapsule_GetName(self));
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (...) {
    torch::translate_exception_to_python(std::current_exception());
  }
  return nullptr;
}

struct Module {
  PyObject* object;
  const char* documentation;

  const char*& doc() { return documentation; }

  template <class Result, class... Args>
  Module& define(const char* name, Result (*function)(Args...)) {
    const auto self = owned(PyCapsule_New(reinterpret_cast<void*>(function), name, nullptr));
    PyModule_AddObject(object, name, PyCFunction_New((new PyMethodDef{name, dispatch<Result, Args...>, METH_VARARGS}), self.get()));
    return *this;
  }

  template <class Function>
  Module& def(const char* name, Function function, const char* = nullptr) { return define(name, +function); }
};

}  // namespace kv::binding

#define KV_MODULE(name, variable)                                           \
  static void kv_fill_module(kv::binding::Module&);                         \
  extern "C" __attribute__((visibility("default"))) PyObject* PyInit_##name() { \
    static PyModuleDef definition{PyModuleDef_HEAD_INIT, #name, nullptr, -1}; \
    kv::binding::Module module{PyModule_Create(&definition)};               \
    kv_fill_module(module);                                                 \
    return module.object;                                                   \
  }                                                                         \
  static void kv_fill_module(kv::binding::Module& variable)
#define PYBIND11_MODULE(name, variable) KV_MODULE(name, variable)
