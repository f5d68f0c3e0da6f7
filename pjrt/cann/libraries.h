// The shared libraries that export CANN's C ABI between them.
#pragma once

#include <string>
#include <vector>

namespace cann {

class Libraries {
 public:
  // Loads `paths`, in order, for the rest of the process. Throws if one does not load.
  explicit Libraries(const std::vector<std::string>& paths);

  // The symbol from the first library that has it, or null.
  void* Find(const std::string& symbol) const;
  // The functions of runtime.inc and the operators of operators.inc that no library has.
  std::vector<std::string> Missing() const;

 private:
  std::vector<void*> handles_;
};

}  // namespace cann
