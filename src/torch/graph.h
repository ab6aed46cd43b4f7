// A function of tensors as one program: the capture of aten/capture.h, in PyTorch's tensors.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>

#include "torch/session.h"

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

 private:
  struct Output {
    size_t storage; // an input's index or, past those, one of the cells that a run makes
    bool is_input;  // the very tensor
    c10::ScalarType dtype;
    c10::DimVector sizes, strides;
    int64_t offset;
  };

  std::vector<sy_cell *> note_outputs(const Tensors &stand_ins, const Tensors &outputs);

  std::unique_ptr<sy_capture, void (*)(sy_capture *)> capture_;
  size_t inputs_, made_ = 0;
  std::vector<Output> outputs_;
  std::vector<size_t> touched_;
};

// Runs the function for real, with its ops launched as one program wherever no result is read in between.
void run_deferred(const std::function<void()> &function);

} // namespace systolic
