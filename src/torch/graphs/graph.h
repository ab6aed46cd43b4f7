// A function of tensors as one program: the capture of aten/record/capture.h, in PyTorch's tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

#include "torch/core/session.h"

namespace systolic {

using Tensors = std::vector<at::Tensor>;
using Inputs = std::vector<const at::Tensor *>; // borrowed: there may be thousands, on every call

struct Prepared {
  std::string key;                                   // empty if no graph can take these inputs
  std::vector<std::pair<size_t, at::Tensor>> packed; // copies that stand for small views, by the input's index
};

// What selects a graph for the inputs, once the packed ones have been put in.
Prepared prepare(Inputs inputs);

class Graph {
 public:
  // Runs the function on stand-ins for the inputs, which are left as they are, and compiles what it did.
  Graph(const Inputs &inputs, const std::function<Tensors(const Tensors &)> &function);

  Tensors run(const Inputs &inputs) const;
  // The indices of the inputs that it writes to, or returns views of.
  const std::vector<size_t> &touched() const { return touched_; }
  // The memory that its program and its constants take.
  int64_t bytes() const;

 private:
  // A run's tensors are numbered, the inputs first and then these. So are its storages, with the new cells second.
  struct Made {
    size_t storage;
    std::optional<size_t> base; // the tensor that autograd must know it to be a view of
    c10::ScalarType dtype;
    c10::DimVector sizes, strides;
    int64_t offset;
  };
  struct Numbering;

  size_t note(const at::Tensor &tensor, Numbering &numbering);

  std::unique_ptr<sy_capture, void (*)(sy_capture *)> capture_;
  size_t inputs_, new_cells_ = 0;
  std::vector<Made> made_;
  std::vector<size_t> outputs_, touched_;
};

// Runs the function for real, with its ops launched as one program wherever no result is read in between.
void run_deferred(const std::function<void()> &function);

} // namespace systolic
