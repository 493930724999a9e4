#include "convert.h"

namespace hubel::python {
namespace {

using Anything = HUBEL_TYPED("Any");

/// Stays symbolic with integers. With anything else the size becomes a plain int, under a guard.
Anything calculate(Size self, nb::handle other, const char* name, bool reflected,
                   std::optional<Size::Operation> operation) {
  if (nb::isinstance<Tensor>(other)) return {nb::not_implemented()};
  if (operation && (PyLong_Check(other.ptr()) || nb::isinstance<Size>(other))) {
    const Size operand = convert<Size>(other);
    return {to_python(Size::combine(*operation, reflected ? operand : self, reflected ? self : operand))};
  }
  const nb::int_ plain(std::int64_t{self});
  const nb::object run = nb::module_::import_("operator").attr(name);
  return {reflected ? run(other, plain) : run(plain, other)};
}

template <class Compare>
void add_comparison(nb::class_<Size>& size, const char* name, Compare compare) {
  size.def(("__" + std::string(name) + "__").c_str(),
           [=](Size self, const HUBEL_TYPED("object") & other) -> Anything {
             if (PyLong_Check(other.value.ptr()) || nb::isinstance<Size>(other.value))
               return {nb::bool_(compare(self, convert<Size>(other.value)))};
             return calculate(self, other.value, name, false, {});
           },
           nb::arg().none());
}

}  // namespace

void bind_size(nb::module_& m) {
  using Operation = Size::Operation;
  nb::class_<Size> size(m, "Size", "A tensor's size while `compile` traces a module. It acts as an int.");
  const std::pair<const char*, std::optional<Operation>> operations[] = {{"add", Operation::Add},
                                                                         {"sub", Operation::Subtract},
                                                                         {"mul", Operation::Multiply},
                                                                         {"floordiv", Operation::Divide},
                                                                         {"mod", Operation::Remainder},
                                                                         {"truediv", {}},
                                                                         {"pow", {}},
                                                                         {"lshift", {}},
                                                                         {"rshift", {}}};
  for (const auto& entry : operations) {
    for (const bool reflected : {false, true}) {
      size.def(((reflected ? "__r" : "__") + std::string(entry.first) + "__").c_str(),
               [=](Size self, const Anything& other) {
                 return calculate(self, other.value, entry.first, reflected, entry.second);
               });
    }
  }
  add_comparison(size, "eq", [](Size a, Size b) { return a == b; });
  add_comparison(size, "ne", [](Size a, Size b) { return a != b; });
  add_comparison(size, "lt", [](Size a, Size b) { return a < b; });
  add_comparison(size, "le", [](Size a, Size b) { return a <= b; });
  add_comparison(size, "gt", [](Size a, Size b) { return a > b; });
  add_comparison(size, "ge", [](Size a, Size b) { return a >= b; });
  for (const char* name : {"__index__", "__int__", "__hash__"})
    size.def(name, [](Size self) { return std::int64_t{self}; });
  size.def("__array__", [](Size self, const nb::args&, const nb::kwargs&) -> Array {
    return {nb::module_::import_("numpy").attr("array")(std::int64_t{self})};
  });
  size.def("__bool__", [](Size self) { return self != 0; });
  size.def("__neg__", [](Size self) { return 0 - self; });
  size.def("__abs__", [](Size self) { return self < 0 ? 0 - self : self; });
  size.def("__repr__", [](Size self) { return std::to_string(self.example()); });
}

}  // namespace hubel::python
