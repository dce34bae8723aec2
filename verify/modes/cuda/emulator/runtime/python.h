// Calls into Python. They go through the stable C interface, not ctypes, which would swallow exceptions and Ctrl-C.
#pragma once
#include <kv/abi.h>

#pragma GCC visibility push(default)
extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int);
void* PyEval_SaveThread();
void PyEval_RestoreThread(void*);
void* PyObject_CallMethod(void* object, const char* name, const char* format, ...);
uint64_t PyLong_AsUnsignedLongLong(void*);
void PyErr_Fetch(void**, void**, void**);
void PyErr_Restore(void*, void*, void*);
void Py_DecRef(void*);
}
#pragma GCC visibility pop

namespace kv::python {

inline void* supervisor;  // a runtime.Supervisor
inline thread_local void* exception[3];

inline bool raised() { return exception[0] != nullptr; }

// Calls a method of the supervisor that returns a number. After an exception nothing more is called.
template <class... Args>
uint64_t call(const char* method, const char* format, Args... args) {
  if (raised()) return 0;
  const int gil = PyGILState_Ensure();
  uint64_t number = 0;
  if (void* result = PyObject_CallMethod(supervisor, method, format, args...)) {
    number = PyLong_AsUnsignedLongLong(result);
    Py_DecRef(result);
  } else {
    PyErr_Fetch(&exception[0], &exception[1], &exception[2]);
  }
  PyGILState_Release(gil);
  return number;
}

// Both need the interpreter's lock.
inline void restore_exception() {
  if (raised()) PyErr_Restore(exception[0], exception[1], exception[2]);
  exception[0] = nullptr;
}

inline void drop_exception() {
  if (!raised()) return;
  for (void* part : exception) Py_DecRef(part);
  exception[0] = nullptr;
}

// Lets other Python threads run, whether or not the caller holds the interpreter's lock.
struct Unlocked {
  int gil = PyGILState_Ensure();
  void* thread = (drop_exception(), PyEval_SaveThread());  // one that is still there was caught by the host code
  ~Unlocked() {
    PyEval_RestoreThread(thread);
    PyGILState_Release(gil);
  }
};

}  // namespace kv::python
