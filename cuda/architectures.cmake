# Chooses what to compile for, from what is wanted and what this nvcc can do.
#
#   wanted   architectures as CMake names them, such as 80-real or 90
#   version  nvcc's
#   known    the numbers of the architectures that it lists
#
# Sets `cuda_architectures`, which is empty if no kernels can be built, and `cuda_left_out`, which
# says what is missing and how to get it.
function(choose_cuda_architectures wanted version known)
  set(cuda_architectures "")
  set(cuda_left_out "")
  if(version VERSION_LESS 12.0)
    set(cuda_left_out "the CUDA kernels, which need nvcc 12.0 or later, not ${version}")
    return(PROPAGATE cuda_architectures cuda_left_out)
  endif()
  list(FILTER known EXCLUDE REGEX "^[1-6].$")  # These lack the loads of ptx.cuh.
  if(version VERSION_LESS 12.1)
    list(REMOVE_ITEM known 90)  # Hopper's clusters need st.async.
  endif()
  list(SORT known COMPARE NATURAL)

  set(notes "")
  foreach(name IN LISTS wanted)
    string(REGEX REPLACE "-(real|virtual)$" "" number "${name}")
    if(number IN_LIST known OR NOT number MATCHES "^[0-9]+$")  # such as 90a or all
      list(APPEND cuda_architectures ${name})
      continue()
    endif()
    # The first architecture of a generation stands in for later ones. The kernels see which code
    # the driver took (see device.cu), and keep to what that has.
    set(older "")
    foreach(candidate IN LISTS known)
      if(candidate LESS number AND candidate MATCHES "^75$|0$")
        set(older ${candidate})
      endif()
    endforeach()
    if(NOT older)
      list(APPEND notes "the kernels for ${number}, as they need 75 or later")
      continue()
    endif()
    set(note "the code for ${number}, which needs a newer nvcc than ${version}. Such cards run")
    math(EXPR generations "${number} / 10 - ${older} / 10")
    if(generations EQUAL 0)
      list(APPEND cuda_architectures ${older})
      list(APPEND notes "${note} the code for ${older}")
    else()
      list(APPEND cuda_architectures ${older}-virtual)
      list(APPEND notes "${note} the code for ${older}, which their driver first compiles")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES cuda_architectures)
  list(JOIN notes ". Also " cuda_left_out)
  return(PROPAGATE cuda_architectures cuda_left_out)
endfunction()
